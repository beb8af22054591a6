// `pmfusectl run` with no set-up, and what the other users of the mount see of it.

#include <sys/inotify.h>
#include <sys/stat.h>

#include <gmock/gmock.h>

#include "base/descriptor.h"
#include "preload/fixture.h"

namespace pmfuse {
namespace {

using testing::ContainsRegex;
using testing::EndsWith;
using testing::HasSubstr;
using testing::Not;

class Anywhere : public MountTest {};

// What --stats lists as direct calls.
std::string direct_calls(const Finished& finished) {
  EXPECT_EQ(finished.status, 0) << finished;
  return finished.output.substr(0, finished.output.find("calls left"));
}

// Mounts that the script makes end with it.
Finished in_own_namespace(const MountedPool& mount, const std::string& script) {
  return run_shell("exec unshare --mount sh -ec \"$SCRIPT\"", mount.path(),
                   [&] { setenv("SCRIPT", script.c_str(), 1); });
}

TEST_F(Anywhere, AProcessAttachesOnlyOnceItHasMadeManyCalls) {
  const MountedPool mount;
  ASSERT_EQ(mount.shell("mkdir d").status, 0);
  EXPECT_THAT(direct_calls(mount.shell("pmfusectl run --stats mkdir d/one d/two")),
              Not(HasSubstr("change a name")));
  // Enough that a lease which comes late still finds work to do.
  EXPECT_THAT(direct_calls(mount.shell("pmfusectl run --stats mkdir $(seq -f d/%g 20000)")),
              ContainsRegex("change a name +[0-9]{4,}\n"));
  EXPECT_EQ(mount.shell("ls d | wc -l; stat -c %h d").output, "20002\n20004\n");
}

TEST_F(Anywhere, AShellThatKeepsStartingProgramsDoesNotAttach) {
  const MountedPool mount;
  const Finished finished = mount.shell(
      "pmfusectl run --stats sh -c 'for i in $(seq 100); do echo $i >f; cat f; done >/dev/null'");
  EXPECT_THAT(direct_calls(finished), ContainsRegex("^direct calls +0\n"));
}

TEST_F(Anywhere, NestedCoffersAreEachEntered) {
  const MountedPool mount;
  ASSERT_EQ(mount.shell("pmfusectl coffer create a; pmfusectl coffer create a/b").status, 0);
  EXPECT_THAT(direct_calls(mount.shell("pmfusectl run --stats --eager mkdir x a/x a/b/x a/b/../y")),
              ContainsRegex("change a name +[34]\n"));
  EXPECT_EQ(mount.shell("find . -name '[xy]' | sort | xargs").output, "./a/b/x ./a/x ./a/y ./x\n");
}

// The second coffer is attached in the middle of a rename, after its first path has been located.
TEST_F(Anywhere, MvGetsEveryFileIntoAnotherCoffer) {
  const MountedPool mount;
  EXPECT_EQ(mount
                .shell("pmfusectl coffer create c; mkdir d c/d; (cd d; touch $(seq 100))\n"
                       "pmfusectl run -- mv d/* c/d; ls d; ls c/d | wc -l")
                .output,
            "100\n");
}

TEST_F(Anywhere, ABindMountLeadsToTheSameFiles) {
  PMFUSE_TEST_NEEDS(geteuid() == 0, "only root can mount");
  const MountedPool mount;
  const TestDirectory other;
  EXPECT_THAT(direct_calls(in_own_namespace(
                  mount, "mkdir -p d/e; mount --bind d " + other.path() + "; cd " + other.path() +
                             "; pmfusectl run --stats --eager mkdir e/new")),
              ContainsRegex("change a name +1\n"));
  EXPECT_EQ(mount.shell("ls d/e").output, "new\n");
}

TEST_F(Anywhere, AMountThatIsMadeLaterGetsTheWrites) {
  PMFUSE_TEST_NEEDS(geteuid() == 0, "only root can mount");
  const MountedPool mount;
  EXPECT_EQ(in_own_namespace(mount,
                             "pmfusectl run --eager bash -ec 'mkdir d; echo under >d/old; "
                             "mount -t tmpfs none d; echo over >d/new; echo d/*'; cat d/*")
                .output,
            "d/new\nover\n");
  EXPECT_EQ(mount.shell("cat d/*").output, "under\n");
}

TEST_F(Anywhere, ARemountToReadOnlyBindsAClient) {
  PMFUSE_TEST_NEEDS(geteuid() == 0, "only root can mount");
  const MountedPool mount;
  const Finished finished = in_own_namespace(mount,
                                             "pmfusectl run --eager bash -ec 'mkdir d; : >d/old; "
                                             "mount -i -o remount,bind,ro .; : >d/new'");
  EXPECT_THAT(finished.output, HasSubstr("d/new: Read-only file system"));
  EXPECT_EQ(mount.shell("ls d").output, "old\n");
}

TEST_F(Anywhere, ARemountThatPassesTheDaemonByStopsWritesToOpenFiles) {
  PMFUSE_TEST_NEEDS(geteuid() == 0, "only root can mount");
  const MountedPool mount;
  const TestDirectory outside;
  write_file(outside / "script", R"(
import os
fd = os.open("file", os.O_WRONLY | os.O_CREAT)
os.write(fd, b"before")
print(flush=True)
open(os.environ["GATE"]).read()
for change in (lambda: os.write(fd, b"x"), lambda: os.ftruncate(fd, 0), lambda: os.fchmod(fd, 0)):
    try:
        change()
    except OSError as error:
        print(error.strerror)
)");
  const Finished finished = in_own_namespace(
      mount, "export GATE=" + (outside / "gate") +
                 "; mkfifo $GATE; pmfusectl run --eager python3 " + (outside / "script") +
                 " | { read _; mount -i -o remount,bind,ro . || :; : >$GATE; uniq -c; }");
  EXPECT_THAT(finished.output, ContainsRegex("^ *3 Read-only file system\n$"));
  EXPECT_EQ(read_file(mount / "file"), "before");
}

TEST_F(Anywhere, ADirectorysWatcherSeesWhatAClientDoesInIt) {
  const MountedPool mount;
  ASSERT_EQ(mount.shell("mkdir d; pmfusectl run --eager touch d/old").status, 0);
  const Descriptor watcher(inotify_init1(IN_NONBLOCK | IN_CLOEXEC));
  ASSERT_GE(inotify_add_watch(watcher.get(), (mount / "d").c_str(),
                              IN_CREATE | IN_MODIFY | IN_ATTRIB | IN_MOVED_TO | IN_DELETE),
            0);
  ASSERT_EQ(
      mount
          .shell("pmfusectl run --eager sh -ec 'chmod 600 d/old; echo a >>d/old; mkdir d/new; "
                 "mv d/old d/moved; rm d/moved'")
          .status,
      0);
  std::vector<std::pair<std::uint32_t, std::string>> events;
  alignas(inotify_event) char buffer[4096];
  const ssize_t bytes = read(watcher.get(), buffer, sizeof buffer);
  for (ssize_t at = 0; at < bytes;) {
    const auto* const event = reinterpret_cast<inotify_event*>(buffer + at);
    events.emplace_back(event->mask & ~IN_ISDIR, event->len == 0 ? "" : event->name);
    at += static_cast<ssize_t>(sizeof *event + event->len);
  }
  using testing::Pair;
  EXPECT_THAT(events, testing::ElementsAre(Pair(IN_ATTRIB, "old"), Pair(IN_MODIFY, "old"),
                                           Pair(IN_CREATE, "new"), Pair(IN_MOVED_TO, "moved"),
                                           Pair(IN_DELETE, "moved")));
}

// On FUSE, tail polls, and by default looks at the name again only after five seconds.
TEST_F(Anywhere, TailFollowsAClientsAppendsAndRotation) {
  const MountedPool mount;
  const TestDirectory outside;
  const std::string script = R"(
    echo one >log
    tail -F -s 0.02 --max-unchanged-stats=1 --pid $$ log >$SEEN 2>/dev/null &
    await() { until grep -qs $1 $SEEN; do sleep 0.01; done; }
    await one
    pmfusectl run --eager sh -c 'echo two >>log'
    await two
    pmfusectl run --eager sh -c 'mv log old; echo three >log'
    await three
    kill $!
    wait
    cat $SEEN)";
  EXPECT_EQ(mount.shell("SEEN=" + (outside / "seen") + script).output, "one\ntwo\nthree\n");
}

TEST_F(Anywhere, ARepairLeavesAClientWorking) {
  const MountedPool mount;
  EXPECT_THAT(mount
                  .shell("pmfusectl coffer create c; pmfusectl run --eager bash -ec '"
                         "exec 3>c/file; echo -n one >&3; pmfusectl coffer check --repair c 3>&-; "
                         "echo -n two >&3; : >c/other; echo c/*'; cat c/file")
                  .output,
              EndsWith("c/file c/other\nonetwo"));
}

// More than a coffer has places for, so that some must use the mount.
TEST_F(Anywhere, HundredsOfClientsAllWork) {
  const MountedPool mount;
  const TestDirectory outside;
  const std::string script = R"(
    mkfifo $1/gate
    exec 3<>$1/gate
    for i in {1..500}; do (echo $i >f$i; read -r <&3; echo $i >>f$i) & done
    until (($(ls | wc -l) == 500)); do sleep 0.1; done
    seq 500 >&3
    wait)";
  ASSERT_EQ(run({built_program("pmfusectl"), "run", "--eager", "bash", "-ec", script, "bash",
                 outside.path()},
                [&] { require(chdir(mount.path().c_str()) == 0, "chdir"); })
                .output,
            "");
  EXPECT_EQ(mount.shell("cat f* | sort | uniq -c | grep -c '^ *2 '").output, "500\n");
}

}  // namespace
}  // namespace pmfuse
