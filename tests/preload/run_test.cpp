// pmfusectl run, and the library as a file.

#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include <csignal>

#include <gmock/gmock.h>

#include "preload/fixture.h"

namespace pmfuse {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

TEST(Run, PassesOnArgumentsAndStatus) {
  for (const std::string options : {"", "--", "--stats --"}) {
    const Finished finished = run_shell("pmfusectl run " + options +
                                        " sh -c 'echo \"$@\"; exit 9' sh --stats -h 2>/dev/null");
    EXPECT_EQ(finished.status, 9);
    EXPECT_EQ(finished.output, "--stats -h\n");
  }
  EXPECT_EQ(run_shell("pmfusectl run --stats sh -c 'kill -KILL $$'").status, 128 + SIGKILL);
  EXPECT_EQ(run_shell("pmfusectl run --stats sh -c 'trap \"exit 5\" TERM; kill $PPID; while sleep "
                      "0.01; do :; done'")
                .status,
            5);
  // A sanitizer build puts its runtime first.
  EXPECT_THAT(
      run_shell("pmfusectl run sh -c 'LD_PRELOAD=${LD_PRELOAD%" PMFUSE_PRELOAD "}libm.so.6 "
                "pmfusectl run pmfusectl run printenv LD_PRELOAD' | sed 's/^[^:]*san[^:]*://'")
          .output,
      "libm.so.6:" PMFUSE_PRELOAD "\n");
}

TEST(Run, SaysWhatIsWrong) {
  const Finished missing = run_shell("pmfusectl run -- no-such-program");
  EXPECT_EQ(missing.status, 127);
  EXPECT_THAT(missing.output, HasSubstr("cannot run no-such-program"));
  EXPECT_EQ(run_shell("pmfusectl run --stats /dev/null").status, 126);
  EXPECT_EQ(run_shell("pmfusectl run --stats --").status, 2);
  EXPECT_EQ(run_shell("pmfusectl run --statistics true").status, 2);
}

TEST(Run, TheLibraryBringsAndExportsOnlyWhatItMust) {
  const std::string names =
      "names() { nm -D --defined-only \"$1\" | sed 's/.* //; s/@.*//' | sort -u; }; "
      "export LC_ALL=C; ";
  const std::string libc = "$(ldd /bin/sh | awk '/libc.so/ { print $3 }')";
  EXPECT_EQ(run_shell(names + "comm -23 <(names " PMFUSE_PRELOAD ") <(names " + libc + ") | xargs")
                .output,
            "__asan_default_options io_uring_queue_init io_uring_queue_init_mem "
            "io_uring_queue_init_params io_uring_setup\n");
  EXPECT_THAT(run_shell("ldd " PMFUSE_PRELOAD).output,
              testing::Not(ContainsRegex("libstdc|libpmem2|libblkid|libfmt")));
  const Finished libraries = run_shell("ldd " + built_program("pmfusectl"));
  EXPECT_THAT(libraries.output, ContainsRegex("libc.so"));
  EXPECT_THAT(libraries.output, testing::Not(ContainsRegex("libpmem2")));
}

TEST_F(Preload, CountingCallsKeepsTheLocksThatItInherits) {
  const MountedPool mount;
  write_file(mount / "script", R"(
import fcntl, os, sys
for fd in (1, 9):
    if len(sys.argv) == 1:
        fcntl.lockf(fd, fcntl.LOCK_EX)
        continue
    try:
        fcntl.lockf(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        sys.exit("the lock has gone")
    except BlockingIOError:
        pass
if len(sys.argv) == 1:
    os.execvp("pmfusectl", "pmfusectl run --stats python3 script again".split())
)");
  const Finished finished = mount.shell("exec python3 script >out 9>other");
  EXPECT_EQ(finished.status, 0) << finished;
}

TEST_F(Preload, StatsAddUpOverTheProcessTree) {
  const MountedPool mount;
  const Finished finished =
      run_shell("pmfusectl run --eager --stats sh -c 'mkdir a; (mkdir b; sh -c \"rmdir a b\"); :'",
                make_direct_coffer(mount, "direct"));
  EXPECT_THAT(finished.output, ContainsRegex("\n  change a name +4\n"));
  const bool has_keys = read_file("/proc/cpuinfo").find(" ospke") != std::string::npos;
  EXPECT_EQ(finished.output.find("no protection from stray writes") == std::string::npos, has_keys)
      << finished;
  EXPECT_EQ(run_shell("pmfusectl run --eager mkdir quietly", mount / "direct").output, "");
}

TEST_F(Preload, ACallerThatMayNotWriteThePoolIsToldOnceAndUsesTheMount) {
  const MountedPool mount;
  const std::string coffer = make_direct_coffer(mount, "direct");
  ASSERT_EQ(chmod(mount.pool().path().c_str(), 0400), 0);
  const auto run = [](const std::string& command, const std::string& directory) {
    const auto obey_modes = [] { prctl(PR_CAPBSET_DROP, CAP_DAC_OVERRIDE, 0, 0, 0); };
    return run_shell("pmfusectl run --eager " + command, directory, obey_modes).output;
  };
  const std::string once = "[^\n]*cannot open the pool [^\n]* let you write it[^\n]*\ntext\n";
  EXPECT_THAT(run("sh -c 'echo text >a; cp a b; cat b'", coffer), testing::MatchesRegex(once));
  EXPECT_THAT(run("sh -c 'cat " + coffer + "/a'", "/"), testing::MatchesRegex(once));
  EXPECT_EQ(run("echo " + mount.path() + "2", "/"), mount.path() + "2\n");
  ASSERT_EQ(chmod(mount.pool().path().c_str(), 0600), 0);
  EXPECT_EQ(run("cat a", coffer), "text\n");
}

TEST_F(Preload, AProgramCountsOnlyInTheStatsThatItWasGiven) {
  const MountedPool mount;
  const Finished finished = run_shell(
      "pmfusectl run --eager --stats sh -c 'mkdir a; "
      "PMFUSE_PRELOAD_STATS=${PMFUSE_PRELOAD_STATS%:*}:1 "
      "mkdir b'",
      make_direct_coffer(mount, "direct"));
  EXPECT_THAT(finished.output, ContainsRegex("\n  change a name +1\n"));
}

TEST_F(Preload, AFileThatIsMovedOutOfADirectCofferSurvivesACrash) {
  MountedPool mount("persist_interval=3600s");
  make_direct_coffer(mount, "direct");
  for (const std::string moved : {"file", "tree"}) {
    ASSERT_EQ(mount.shell("cd direct; echo a >file; mkdir -p tree; echo a >tree/file").status, 0);
    ASSERT_EQ(mount.shell("pmfusectl run --eager mv direct/" + moved + " moved-" + moved).status,
              0);
    mount.kill(SIGKILL);
    mount.mount();
  }
  EXPECT_EQ(mount.shell("cat moved-file moved-tree/file").output, "a\na\n");
}

TEST_F(Preload, CallsFailOnceTheDaemonHasGoneAndThePoolIsLetGo) {
  MountedPool mount;
  const TestDirectory signals;
  const std::string script = R"(
    exec 3>$1/file
    echo -n ready
    until [[ -e $2/killed ]]; do :; done
    [[ -e $1/file ]] || echo -n , no path
    exec 3>&-
    echo -n , closed
    until [[ -e $2/mounted ]]; do :; done
    [[ -e $1/file ]] && echo -n , found again)";
  Child client({built_program("pmfusectl"), "run", "--eager", "bash", "-c", script, "bash",
                make_direct_coffer(mount, "direct"), signals.path()});
  const auto wait_for = [&](const char* word) {
    while (!client.output().ends_with(word) && !client.has_exited()) usleep(1000);
  };
  wait_for("ready");
  mount.kill(SIGKILL);
  write_file(signals / "killed", "");
  wait_for("closed");
  mount.mount();
  write_file(signals / "mounted", "");
  EXPECT_EQ(client.wait().output, "ready, no path, closed, found again");
}

}  // namespace
}  // namespace pmfuse
