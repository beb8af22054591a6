// pmfusectl restart: its options, its refusals, and the places where a daemon may be running.

#include <random>

#include "format/checksum.h"
#include "format/superblock.h"
#include "restart/fixture.h"

namespace pmfuse {
namespace {

class RestartCommand : public RootMountTest {};

std::string setting(const MountedPool& mount, const std::string& name) {
  return mount.shell("pmfusectl stats --json . | jq -j ." + name).output;
}

TEST_F(RestartCommand, ChangesOptionsAndKeepsTheOthers) {
  const MountedPool mount("threads=3,cache=none,noatime," + kLazy);
  EXPECT_THAT(mount.shell("pmfusectl restart --json -o commit=batched -o threads=5 . | "
                          "jq -c '[.version == .old_version, .pause_seconds > 0]'"),
              Prints("[true,true]\n"));
  restart(mount, "threads=7,cleaner=off,cache=none");
  EXPECT_EQ(setting(mount, "commit") + setting(mount, "threads") + setting(mount, "cache"),
            "batched7none");
  EXPECT_EQ(setting(mount, "restarts"), "2");
  EXPECT_THAT(run_shell(fmt::format("xargs -0 echo </proc/{}/cmdline", mount.pid())).output,
              HasSubstr("-o noatime -o " + kLazy +
                        " -o commit=batched -o threads=7 -o cleaner=off -o cache=none"));
  EXPECT_THAT(
      run({built_program("pmfuse"), "-o", "remount,threads=3", mount.pool().path(), mount.path()}),
      FailsWith(1, "pmfusectl restart -o"));
}

TEST_F(RestartCommand, KeepsOddWordsAndClosedStreamsApart) {
  const TestDirectory home;
  const std::string script = R"sh(
    pool='./-p,"l' mount='./-m, "n'
    mkdir "$mount"; ln -s "$(command -v pmfuse)" 'p m'
    './p m' -fs -o -odd,size=16M -o 'x-a="' -o cache=none "$pool" "$mount" <&- >&- 2>&- &
    trap 'kill $!' EXIT
    until mountpoint -q "$mount"; do kill -0 $!; sleep 0.01; done
    pmfusectl restart -o 'x-b="' "$mount" >/dev/null
    pmfusectl restart -o threads=5 "$mount" >/dev/null
    pmfusectl stats --json "$mount" | jq -j .cache,.threads
    trap - EXIT; kill $!; wait $!; fsck.pmfuse -n "$pool" >/dev/null)sh";
  EXPECT_THAT(run_shell(script, home.path()), Prints("none5"));
}

TEST_F(RestartCommand, AutoUnmountStillClearsUpAfterADeadDaemon) {
  MountedPool mount("auto_unmount");
  restart(mount);
  const Finished helper = run_shell(fmt::format("pgrep -x -P {} fusermount3", mount.pid()));
  ASSERT_THAT(helper, Succeeds());
  // It looks only once, and so must not before the connection has ended.
  must(kill(std::stoi(helper.output), SIGSTOP));
  mount.kill(SIGKILL);
  must(kill(std::stoi(helper.output), SIGCONT));
  EXPECT_TRUE(eventually([&] { return mount_entry(mount.path()).empty(); }));
}

TEST_F(RestartCommand, RefusesAnOptionAndChangesNothing) {
  const MountedPool mount("threads=3");
  for (const auto& [option, reason] : std::map<std::string, std::string>{
           {"threads=5,thraeds=5", "'thraeds=5': there is no such option"},
           {"threads=0", "from 1 to 1024"},
           {"cache=writeback", "unmount and mount again"},
           {"nodirect", "unmount and mount again"},
           {"ro", "use 'mount -o remount'"}}) {
    EXPECT_THAT(try_restart(mount, option), FailsWith(1, reason));
  }
  EXPECT_EQ(setting(mount, "threads") + setting(mount, "restarts"), "30");
}

TEST_F(RestartCommand, KeepsWhatARemountHasChanged) {
  const MountedPool mount;
  const auto remount = [&](const char* flag) {
    return run_shell(
        fmt::format("pmfuse -o remount,{} {} {}", flag, mount.pool().path(), mount.path()));
  };
  write_file(mount / "file", "text");
  ASSERT_THAT(remount("ro"), Succeeds());
  restart(mount);
  EXPECT_EQ(setting(mount, "read_only"), "true");
  ASSERT_THAT(remount("rw"), Succeeds());
  restart(mount);
  EXPECT_THAT(mount.shell("pmfusectl run --eager -- cp file copy; cat copy"), Prints("text"));
}

TEST_F(RestartCommand, TheOldDaemonGoesOnIfTheProgramWillNotDo) {
  MountedPool mount;
  const Installation installation(mount);
  const Descriptor file = open_file(mount.path(), O_RDWR | O_TMPFILE);
  const auto expect_refusal = [&](const std::string& reason) {
    const Finished tried = try_restart(mount);
    EXPECT_THAT(tried, FailsWith(1, reason));
    EXPECT_THAT(tried.output, HasSubstr("the old daemon goes on serving"));
    EXPECT_EQ(write(file.get(), "x", 1), 1);
  };
  must(unlink(installation.path().c_str()));
  expect_refusal("cannot find " + installation.path());
  installation.install("#!/bin/sh\n", 0644);
  expect_refusal("Permission denied");
  installation.install("no program");
  expect_refusal("Exec format error");
  installation.install(read_file(built_program("pmfuse")).substr(0, 100'000));
  expect_refusal(installation.path());
  installation.install("#!/bin/sh\n");
  expect_refusal("is no daemon of pmfuse");
  installation.install("#!/bin/sh\nkill -KILL $$\n");
  expect_refusal("has died (Killed)");
  installation.install("#!/bin/sh\necho 'pmfuse: not expected: --take-over' >&2; exit 2\n");
  expect_refusal("too old");
  installation.install_faulty("fail");
  expect_refusal("cannot make a signalfd");
  installation.install_faulty("crash");
  expect_refusal("crashed");
  installation.install_faulty("hang");
  expect_refusal("hung");
  EXPECT_EQ(setting(mount, "restarts") + setting(mount, "program_replaced"), "0true");
  EXPECT_EQ(read_file(fmt::format("/proc/{}/comm", mount.pid())), "pmfuse\n");

  installation.install_real();
  restart(mount);
  EXPECT_EQ(read_at(file, 0, 99), std::string(10, 'x'));
}

TEST_F(RestartCommand, RunsNoProgramThatAnotherUserHasPutInItsPlace) {
  MountedPool mount;
  const Installation installation(mount);
  const TestDirectory elsewhere(built_program(".."));
  must(symlink(built_program("pmfuse").c_str(), (elsewhere / "link").c_str()));
  installation.install_link(elsewhere / "link");
  for (const std::string& path : {elsewhere.path(), elsewhere / "link", installation.path()}) {
    must(lchown(path.c_str(), kBob, kBob));
    EXPECT_THAT(try_restart(mount), FailsWith(1, fmt::format("now belongs to user {}", kBob)));
    must(lchown(path.c_str(), 0, 0));
  }
  restart(mount);

  // Whoever mounts has trusted the owners of that time.
  must(lchown(elsewhere.path().c_str(), kBob, kBob));
  mount.remount();
  restart(mount);
}

TEST_F(RestartCommand, RefusesAProgramThatIsReachedThroughTheMount) {
  MountedPool mount;
  const Installation installation(mount);
  must(symlink(built_program("pmfuse").c_str(), (mount / "current").c_str()));
  installation.install_link(mount / "current");
  EXPECT_THAT(try_restart(mount), FailsWith(1, "through this very mount"));
}

TEST_F(RestartCommand, GivesUpOnAProgramThatNeverAnswers) {
  MountedPool mount;
  const Installation installation(mount);
  installation.install("#!/bin/sh\ntouch \"$0.runs\"; sleep 600\n");
  Child command({built_program("pmfusectl"), "restart", mount.path()});
  ASSERT_TRUE(
      eventually([&] { return access((installation.path() + ".runs").c_str(), F_OK) == 0; }));
  write_file(mount / "meanwhile", "served");
  EXPECT_THAT(command.wait(), FailsWith(1, "gave no answer"));
}

// A feature that this build does not know stands for one that only the running daemon would.
TEST_F(RestartCommand, RefusesAProgramThatIsTooOldForThePool) {
  const MountedPool mount("", 16 * kMiB, TestPool::kFile);
  const Descriptor pool = open_file(mount.pool().path(), O_RDWR);
  PmSuperblock superblock{};
  const auto flip_feature = [&] {
    must(pread(pool.get(), &superblock, sizeof superblock, 0));
    superblock.incompatible_features ^= 1ULL << 40;
    superblock.checksum = superblock_checksum(superblock);
    for (const off_t at : {off_t{0}, 16 * kMiB - kPage})
      must(pwrite(pool.get(), &superblock, sizeof superblock, at));
  };
  flip_feature();
  EXPECT_THAT(try_restart(mount), FailsWith(1, "newer"));
  flip_feature();
  write_file(mount / "file", "served");
}

TEST_F(RestartCommand, StatsAndTheDoctorTellOfAnOldDaemon) {
  MountedPool mount;
  const Installation installation(mount);
  EXPECT_EQ("pmfuse " + setting(mount, "version") + "\n", run({installation.path(), "-V"}).output);
  const auto diagnosis = [&] {
    return run({built_program("pmfusectl"), "doctor", mount.path()}).output;
  };
  EXPECT_THAT(diagnosis(), Not(HasSubstr("older")));
  installation.install_real();
  EXPECT_THAT(diagnosis(), HasSubstr("pmfusectl restart " + mount.path()));
  restart(mount);
  EXPECT_THAT(diagnosis(), Not(HasSubstr("older")));
}

TEST_F(RestartCommand, LeavesNothingBehindAndTakesTurns) {
  MountedPool mount;
  const auto holdings = [&] {
    return run_shell(fmt::format("ls /proc/{0}/fd | wc -l; pgrep -c -P {0} || true", mount.pid()))
        .output;
  };
  restart(mount);
  // The guard is the one child, and starts in the background.
  ASSERT_TRUE(eventually([&] { return holdings().ends_with("\n1\n"); }));
  const int descriptors = std::stoi(holdings());
  EXPECT_THAT(mount.shell("seq 6 | xargs -P 3 -I{} pmfusectl restart ."), Succeeds());
  EXPECT_EQ(setting(mount, "restarts"), "7");
  EXPECT_TRUE(eventually(
      [&] { return std::stoi(holdings()) <= descriptors && holdings().ends_with("\n1\n"); }));
  EXPECT_THAT(mount.fsck(), FailsWith(8, "is in use"));
  EXPECT_EQ(mount.kill(SIGTERM), 0);
  EXPECT_FALSE(mount.directory().is_mount_point());
}

// The daemon is process 1 here, whose end would be that of the container.
TEST_F(RestartCommand, WorksInAContainer) {
  const TestDirectory directory;
  const TestPool pool(16 * kMiB, TestPool::kFile);
  EXPECT_THAT(run_shell(fmt::format(R"(
    unshare --mount --pid --fork --mount-proc --kill-child sh -c '
      (until mountpoint -q {1}; do sleep 0.01; done
       exec 3>{1}/file; pmfusectl restart --json {1} | jq .pid; echo kept >&3; exec 3>&-
       cat {1}/file; kill 1) &
      exec pmfuse -fq {0} {1}')",
                                    pool.path(), directory.path())),
              Prints("1\nkept\n"));
}

TEST_F(RestartCommand, WorksForAUserInTheBackgroundAndForNobodyElse) {
  const TestDirectory scratch;
  const TestDirectory home;
  const TestPool pool(16 * kMiB, TestPool::kFile);
  for (const char* name : {"pmfuse", "pmfusectl"})
    std::filesystem::copy_file(built_program(name), home / name);
  must(mkdir((home / "mnt").c_str(), 0755));
  for (const std::string& path : {pool.path(), home / "mnt"})
    must(chown(path.c_str(), kAlice, kAlice));
  EXPECT_THAT(run_shell(fmt::format(R"(./pmfuse -q {} mnt; trap 'fusermount3 -uz mnt' EXIT
                                       exec 3>mnt/file; ./pmfusectl restart mnt >/dev/null
                                       echo kept >&3; exec 3>&-; cat mnt/file)",
                                    pool.path()),
                        home.path(),
                        [&] {
                          use_private_fuse_device(scratch.path(), 0666);
                          become_user(kAlice);
                        }),
              Prints("kept\n"));

  const MountedPool roots;
  EXPECT_THAT(run({home / "pmfusectl", "restart", roots.path()}, [] { become_user(kAlice); }),
              FailsWith(1, "only root and the user who mounted it"));
}

TEST_F(RestartCommand, KillingTheCommandOrTheDaemonAtAnyPointLosesNothing) {
  MountedPool mount("", 16 * kMiB, TestPool::kFile);
  std::mt19937 random(18);
  const auto start = std::chrono::steady_clock::now();
  restart(mount);
  const auto whole = std::chrono::steady_clock::now() - start;
  std::string expected;
  for (int round = 0; round < 24; ++round) {
    {
      const Descriptor removed = open_file(mount.path(), O_RDWR | O_TMPFILE);
      const Descriptor log = open_file(mount / "log", O_WRONLY | O_CREAT | O_APPEND | O_SYNC);
      const std::string record = noise(round, 5000);
      for (const int fd : {removed.get(), log.get()}) must(write(fd, record.data(), record.size()));
      expected += record;

      Child command({built_program("pmfusectl"), "restart", mount.path()});
      std::this_thread::sleep_for(whole * (random() % 100) / 80);
      if (round % 3 == 0) {
        command.signal(SIGKILL);
        restart(mount);
        EXPECT_TRUE(read_at(removed, 0, 9999) == record);
        continue;
      }
      mount.kill(round % 3 == 1 ? SIGKILL : SIGTERM);
    }
    ASSERT_THAT(mount.fsck(), Succeeds());
    mount.mount();
    ASSERT_TRUE(read_file(mount / "log") == expected);
  }
}

}  // namespace
}  // namespace pmfuse
