// pmfusectl health: each problem, and getting an answer from a mount that is standing still.

#include <sys/xattr.h>

#include <csignal>
#include <list>

#include "monitoring/fixture.h"

namespace pmfuse {
namespace {

class HealthCommand : public MountTest {
 protected:
  static Finished health(const MountedPool& mount, const std::string& flags = "") {
    return run_shell(fmt::format("pmfusectl health {} {}", flags, mount.path()));
  }
};

MATCHER_P(ReportsOnly, start, "") {
  return arg.status == 1 && arg.output.starts_with(start) &&
         arg.output.find('\n') == arg.output.size() - 1;
}

TEST_F(HealthCommand, IsSilentOnASoundMountAndPersistsNothing) {
  const MountedPool mount = small_mount(kLazy);
  EXPECT_THAT(mount.shell("pmfusectl coffer create --quota 2M c; mkdir d; pmfusectl health d"),
              Prints(""));
  EXPECT_GT(statistic(mount.path(), "backlog.records"), 0);
  EXPECT_EQ(json_from(mount, "pmfusectl health --json ."),
            nlohmann::json::parse(R"({"healthy": true, "problems": []})"));
}

TEST_F(HealthCommand, RefusesWrongArguments) {
  const MountedPool mount = small_mount();
  EXPECT_THAT(run_shell("pmfusectl health /tmp"), FailsWith(1, "is not a pmfuse mount"));
  EXPECT_THAT(mount.shell("pmfusectl health missing"), FailsWith(1, "No such file"));
  for (const char* flags : {"--full 0", "--full 101", "--timeout 0", "--timeout nan"})
    EXPECT_THAT(health(mount, flags), FailsWith(2, ": give "));
}

TEST_F(HealthCommand, NamesStoppedAndBrokenCoffersUntilTheyAreMended) {
  MountedPool mount = small_mount();
  ASSERT_THAT(mount.shell("for c in a b $'new\\nline'; do pmfusectl coffer create \"$c\"; done\n"
                          "mkdir a/d"),
              Succeeds());
  destroy_directory(mount, "a/d");
  EXPECT_THAT(health(mount), ReportsOnly("stopped: coffer /a is stopped"));
  break_coffer(mount, "/new\\\\x0aline");
  const nlohmann::json problems = json_from(mount, "pmfusectl health --json .")["problems"];
  ASSERT_EQ(problems.size(), 2);
  EXPECT_EQ(problems[1]["kind"], "broken");
  EXPECT_EQ(problems[1]["coffer"], "/new\\x0aline");
  ASSERT_THAT(mount.shell("pmfusectl coffer check --repair ."), Succeeds());
  EXPECT_THAT(health(mount), Prints(""));
}

TEST_F(HealthCommand, ReportsMediaErrors) {
  MountedPool mount = small_mount("cache=none");
  const std::string data = noise(1, kMebi);
  write_file(mount / "file", data);
  mount.remount();
  const std::size_t last_page = read_file(mount.pool().path()).find(data.substr(kMebi - 4096));
  must(truncate(mount.pool().path().c_str(), static_cast<off_t>(last_page)));
  EXPECT_THAT(mount.shell("cat file >/dev/null"), FailsWith(1, "Input/output error"));
  EXPECT_THAT(health(mount), FailsWith(1, "media: the pool has media errors in "));
  EXPECT_GT(statistic(mount.path(), "errors.eio"), 0);
}

// The pool is a file on another mount, where msync fails once the file is immutable. That
// mount also sends SIGBUS for the stores that it drops. A disk would not, so the signal is ignored.
TEST_F(HealthCommand, ReportsAPoolThatItsDiskRefuses) {
  PMFUSE_TEST_NEEDS(geteuid() == 0, "only root can make a file immutable");
  MountedPool disk = small_mount();
  const TestDirectory mount;
  Child daemon({"/usr/bin/env", "--ignore-signal=BUS", built_program("pmfuse"), disk / "pool",
                mount.path(), "-f", "-o", "size=8M"});
  ASSERT_TRUE(eventually([&] { return daemon.output().find("mounted ") != std::string::npos; }));
  EXPECT_THAT(run_shell("echo kept >file; sync file; pmfusectl health .", mount.path()),
              Prints(""));
  ASSERT_THAT(disk.shell("chattr +i pool"), Succeeds());
  // The persister may meet the failure before the write does, which then gets EROFS. The second
  // time it is sure to have.
  for (int time = 0; time < 2; ++time) {
    EXPECT_THAT(run_shell("echo lost >file || true; sync file", mount.path()),
                FailsWith(1, "Input/output error"));
  }
  EXPECT_THAT(run_shell("pmfusectl health " + mount.path()),
              FailsWith(1, "media: the pool could not be written to its medium"));
  daemon.signal(SIGTERM);
  EXPECT_EQ(daemon.wait().status, 1);
  EXPECT_NE(disk.kill(SIGTERM), 0);
}

TEST_F(HealthCommand, ReportsFailedWriteback) {
  const MountedPool mount = small_mount("cache=writeback");
  EXPECT_THAT(mount.shell("pmfusectl coffer create --quota 2M c\n"
                          "dd if=/dev/zero of=c/file bs=1M count=3 conv=fsync"),
              FailsWith(1, "fsync failed"));
  ASSERT_THAT(mount.shell("rm c/file"), Succeeds());
  EXPECT_TRUE(
      eventually([&] { return testing::Value(health(mount), ReportsOnly("writeback: ")); }));
  EXPECT_GT(statistic(mount.path(), "errors.dropped_writebacks"), 0);
}

TEST_F(HealthCommand, ReportsANearlyFullQuotaOrPoolButNotRemovedFiles) {
  const MountedPool mount = small_mount(kLazy);
  ASSERT_THAT(mount.shell("pmfusectl coffer create --quota 10M c; fallocate -l 8500K c/file"),
              Succeeds());
  EXPECT_THAT(health(mount), Prints(""));
  EXPECT_THAT(health(mount, "--full 80"), ReportsOnly("quota: coffer /c has a quota that is 8"));
  ASSERT_THAT(mount.shell("fallocate -l 9500K c/file"), Succeeds());
  EXPECT_THAT(health(mount), ReportsOnly("quota: "));
  ASSERT_THAT(mount.shell("rm c/file; fallocate -l 26M file"), Succeeds());
  EXPECT_TRUE(eventually([&] { return testing::Value(health(mount), ReportsOnly("space: ")); }));
  ASSERT_THAT(mount.shell("rm file"), Succeeds());
  EXPECT_TRUE(eventually([&] { return health(mount).status == 0; }));
}

TEST_F(HealthCommand, ReportsAStuckBacklog) {
  const MountedPool mount = small_mount(kOnePersister);
  ASSERT_THAT(mount.shell("pmfusectl coffer create c; seq 9999 >c/old; pmfusectl sync ."),
              Succeeds());
  {
    const StalledPersisters stalled(mount, {".", "c"});
    ASSERT_THAT(mount.shell("rm c/old; touch c/new"), Succeeds());
    EXPECT_THAT(health(mount, "--timeout 60"),
                ReportsOnly("backlog: coffer /c has a stuck backlog"));
    EXPECT_THAT(mount.shell("pmfusectl stats c"), Succeeds());
  }
  EXPECT_TRUE(eventually([&] { return health(mount).status == 0; }));
}

TEST_F(HealthCommand, ReportsAStoppedDaemonAndThenADeadOne) {
  MountedPool mount = small_mount();
  must(::kill(mount.pid(), SIGSTOP));
  must(waitpid(mount.pid(), nullptr, WUNTRACED));
  // The pipe shows that nothing which is left behind keeps the output open.
  EXPECT_THAT(run_shell("pmfusectl health --timeout 0.1 " + mount.path() + "/ | cat"),
              ReportsOnly("hung: the daemon gave no answer in 0.1 s"));
  mount.kill(SIGKILL);
  for (const std::string& path : {mount.path(), mount / "below"}) {
    EXPECT_THAT(run_shell("pmfusectl health " + path),
                ReportsOnly("dead: " + mount.path() + " is a stale mount"));
  }
}

// The parameter is the coffer, from the mount point. Its check waits for a call that is waiting for
// a stalled persister, so it stays frozen for as long as the test likes.
class FrozenCoffer : public MountTest, public testing::WithParamInterface<std::string> {
 protected:
  // A freeze takes each CPU's lock in turn, so on one CPU it is whole even while it waits.
  void SetUp() override {
    MountTest::SetUp();
    must(sched_getaffinity(0, sizeof cpus_, &cpus_));
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    must(sched_setaffinity(0, sizeof one, &one));
  }
  void TearDown() override { sched_setaffinity(0, sizeof cpus_, &cpus_); }

 private:
  cpu_set_t cpus_{};
};

TEST_P(FrozenCoffer, KeepsNoReportWaitingThoughEveryWorkerWaitsForIt) {
  const MountedPool mount = small_mount(kOnePersister + ",threads=2");
  const std::string place = mount / GetParam();
  ASSERT_THAT(mount.shell("pmfusectl coffer create --quota 8M c; pmfusectl coffer create c/inner"),
              Succeeds());
  ASSERT_THAT(run_shell("mkdir d; seq 9999 >file; pmfusectl sync .", place), Succeeds());
  const auto ask = [&](const char* command) {
    return nlohmann::json::parse(query_daemon(mount.path(), {command}).value());
  };
  const Descriptor directory = open_file(place, O_RDONLY);
  const Descriptor other = open_file(mount / "c/inner", O_RDONLY);
  std::list<Child> waiters;
  {
    const StalledPersisters stalled(mount, {".", "c", "c/inner"});
    must(truncate((place + "/file").c_str(), 0));
    // Most kernels now ask for the directory's attributes before they next let anyone in.
    must(mkdirat(directory.get(), "new", 0755));
    // In the same coffer, stats would first wait a while for the frees.
    const auto statfs_calls = [&] {
      return statistic(fmt::format("/proc/self/fd/{}", other.get()), "operations.statfs");
    };
    const std::uint64_t calls_before = statfs_calls();
    waiters.emplace_back([&] {
      struct statvfs space {};
      return fstatvfs(directory.get(), &space);
    });
    ASSERT_TRUE(eventually([&] { return statfs_calls() > calls_before; }));
    waiters.emplace_back([&] {
      ControlMessage check{};
      if (!check.set_request({kCheckCofferCommand, ".", "check"})) return 1;
      return ioctl(directory.get(), kControlIoctl, &check) | check.error;
    });
    ASSERT_TRUE(eventually([&] {
      return ask(kListCoffersCommand).dump().find("\"frozen\":true") != std::string::npos;
    }));
    for (int i = 0; i < 6; ++i)
      waiters.emplace_back([&] { return flistxattr(directory.get(), nullptr, 0) < 0 ? 1 : 0; });
    ASSERT_TRUE(eventually([&] { return ask(kStatsCommand)["spare_threads"] > 4; }));

    // On a slow machine the persister was late enough to be called stuck before the freeze.
    const auto is_answer = testing::AnyOf(Prints(""), ReportsOnly("backlog: "));
    EXPECT_THAT(run_shell("pmfusectl health --timeout 60 " + mount.path()), is_answer);
    // The way here waits in the daemon, where no signal can end it.
    const std::string through = fmt::format("pmfusectl health --timeout 0.2 {}/d | cat", place);
    EXPECT_TRUE(eventually([&] { return testing::Value(run_shell(through), is_answer); }));
    EXPECT_THAT(run_shell("pmfusectl coffer list " + mount.path()).output,
                AllOf(ContainsRegex(fmt::format("frozen [^\n]* /{}\n", GetParam())),
                      ContainsRegex("8 MiB +0  yes +/c\n"), HasSubstr(" /c/inner\n")));
    const std::string asked = GetParam().empty() ? mount.path() : place;
    const auto stats = nlohmann::json::parse(run_shell("pmfusectl stats --json " + asked).output);
    EXPECT_GT(stats["space"]["free_bytes"], 0);
    EXPECT_GE(stats["operations"]["mkdir"], 4);
    for (Child& waiter : waiters) EXPECT_FALSE(waiter.has_exited());
  }
  for (Child& waiter : waiters) EXPECT_THAT(waiter.wait(), Succeeds());
}

INSTANTIATE_TEST_SUITE_P(Coffer, FrozenCoffer, testing::Values("", "c"),
                         [](const auto& one) { return one.param.empty() ? "Root" : "Inner"; });

}  // namespace
}  // namespace pmfuse
