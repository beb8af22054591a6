// pmfusectl stats and sync.

#include <csignal>

#include "mount/helpers.h"

namespace pmfuse {
namespace {

class Control : public MountTest {};

TEST_F(Control, StatsCountWhatHappensAndSyncDrainsTheBacklog) {
  MountedPool mount(kLazy);
  const std::uint64_t free_bytes = statistic(mount.path(), "space.free_bytes");
  const std::uint64_t fences = statistic(mount.path(), "medium.fences");
  ASSERT_THAT(mount.shell("mkdir a b c; head -c 1M /dev/zero > a/file"), Succeeds());
  EXPECT_GT(statistic(mount.path(), "backlog.records"), 0);
  EXPECT_EQ(statistic(mount.path(), "operations.mkdir"), 3);
  EXPECT_EQ(statistic(mount.path(), "requests.mkdir"), 3);
  EXPECT_LE(statistic(mount.path(), "space.free_bytes"), free_bytes - (1 << 20));

  EXPECT_THAT(mount.shell("pmfusectl sync b"), Prints(""));
  EXPECT_EQ(statistic(mount.path(), "backlog.records"), 0);
  EXPECT_GT(statistic(mount.path(), "medium.fences"), fences);
  mount.kill(SIGKILL);
  mount.mount();
  EXPECT_THAT(mount.shell("ls; wc -c a/file"), Prints("a\nb\nc\n1048576 a/file\n"));
}

TEST_F(Control, StatsComeAsATableOrAsJson) {
  const MountedPool mount("cache=none");
  const Finished table = mount.shell("mkdir a; pmfusectl stats .");
  ASSERT_THAT(table, Succeeds());
  EXPECT_THAT(table.output, testing::ContainsRegex("\ncache +none\n"));
  EXPECT_THAT(table.output, testing::ContainsRegex("\n  free_bytes +[0-9.]+ [MG]iB\n"));
  const Finished json = mount.shell("pmfusectl stats --json .");
  ASSERT_THAT(json, Succeeds());
  EXPECT_THAT(json.output, testing::StartsWith("{\n  \"pool\": \"" + mount.pool().path() + "\","));
  EXPECT_THAT(json.output, HasSubstr("\"mkdir\": 1,"));
}

TEST_F(Control, SaysWhatIsWrongWithThePath) {
  MountedPool mount;
  const TestDirectory elsewhere;
  mount.kill(SIGKILL);
  for (const std::string command : {"stats", "sync"}) {
    const auto on = [&](const std::string& path) {
      return run({built_program("pmfusectl"), command, path});
    };
    EXPECT_THAT(on(elsewhere.path()), FailsWith(1, "is not a pmfuse mount"));
    EXPECT_THAT(on(elsewhere / "missing"), FailsWith(1, "No such file"));
    EXPECT_THAT(on(mount.path()), FailsWith(1, "stale mount"));
  }
}

TEST_F(Control, TurnsDownWhatItDoesNotKnow) {
  const MountedPool mount;
  for (const ControlWords& words : {ControlWords{}, {"dance"}, {"stats", "extra"}}) {
    EXPECT_EQ(ask_daemon(mount.path(), words).error().error, EOPNOTSUPP);
  }
  EXPECT_EQ(ask_daemon(mount.path(), {std::string(20'000, 'x')}).error().error, E2BIG);

  const Descriptor root = open_file(mount.path(), O_RDONLY);
  ControlMessage overlong{.text_bytes = 0xffffffff};
  EXPECT_EQ(ioctl(root.get(), kControlIoctl, &overlong), 0);
  EXPECT_EQ(overlong.error, EOPNOTSUPP);
  EXPECT_EQ(isatty(root.get()), 0);
  EXPECT_EQ(errno, ENOTTY);
}

TEST_F(Control, ManySyncsAtOnceDoNotWaitForEachOther) {
  const MountedPool mount("cache=writeback");
  EXPECT_THAT(mount.shell("seq 24 | xargs -P 8 -I N sh -c 'seq 9999 > N && pmfusectl sync .'"),
              Succeeds());
}

}  // namespace
}  // namespace pmfuse
