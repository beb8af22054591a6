// pmfusectl compact, the extents in pmfusectl stats, and the options that steer the allocator.

#include "coffers/fixture.h"

namespace pmfuse {
namespace {

class Compacting : public MountTest {
 protected:
  static constexpr std::size_t kFileBytes = 64 << 10;
  static constexpr int kFiles = 256;

  // Leaves 16 MiB of extents, each about a quarter full.
  static void make_sparse(const MountedPool& mount, const std::string& coffer) {
    ASSERT_THAT(mount.shell("pmfusectl coffer create " + coffer), Succeeds());
    const auto path = [&](int i) { return mount / fmt::format("{}/{}", coffer, i); };
    for (int i = 0; i < kFiles; ++i) write_file(path(i), noise(i, kFileBytes));
    for (int i = 0; i < kFiles; ++i) must(i % 4 == 0 ? 0 : unlink(path(i).c_str()));
    ASSERT_THAT(mount.shell("pmfusectl sync ."), Succeeds());
  }

  static void expect_intact(MountedPool& mount, const std::string& coffer) {
    mount.remount();
    for (int i = 0; i < kFiles; i += 4) {
      EXPECT_TRUE(read_file(mount / fmt::format("{}/{}", coffer, i)) == noise(i, kFileBytes)) << i;
    }
    expect_sound(mount);
  }

  static std::uint64_t allocated(const MountedPool& mount, const std::string& coffer) {
    return std::stoull(listed(mount, "/" + coffer, "allocated_bytes"));
  }
};

TEST_F(Compacting, TakesTheCofferOfThePathAndThoseInside) {
  MountedPool mount("cleaner=off");
  make_sparse(mount, "a");
  make_sparse(mount, "a/inner");
  make_sparse(mount, "b");
  EXPECT_THAT(mount.shell("pmfusectl stats b").output,
              testing::ContainsRegex("\n +up to 30% +[6-9] +#+\n"));
  EXPECT_THAT(mount.shell("pmfusectl stats --json b").output, HasSubstr("\"by_fullness\": [\n"));

  EXPECT_THAT(mount.shell("pmfusectl compact a").output,
              testing::MatchesRegex("Moved [0-9.]+ MiB and gave [0-9]+ MiB back to the pool\n"));
  EXPECT_LE(allocated(mount, "a"), 8 * kMebi);
  EXPECT_LE(allocated(mount, "a/inner"), 8 * kMebi);
  EXPECT_GE(allocated(mount, "b"), 16 * kMebi);
  EXPECT_GE(statistic(mount.path(), "cleaned.returned_bytes"), 16 * kMebi);
  EXPECT_THAT(mount.shell("pmfusectl compact --json a").output,
              HasSubstr("\"returned_bytes\": 0,"));
  expect_intact(mount, "a/inner");
}

TEST_F(Compacting, MakesACofferFitALowerQuotaIfItCan) {
  MountedPool mount("cleaner=off");
  make_sparse(mount, "c");
  ASSERT_THAT(mount.shell("pmfusectl coffer set --quota 10M c"), Succeeds());
  EXPECT_LE(allocated(mount, "c"), 10 * kMebi);
  EXPECT_THAT(mount.shell("pmfusectl coffer set --quota 4M c"), FailsWith(1, "remove some files"));
  EXPECT_EQ(listed(mount, "/c", "quota_bytes"), std::to_string(10 * kMebi));
  expect_intact(mount, "c");
}

TEST_F(Compacting, HappensUnaskedWhenTheMountIsIdle) {
  MountedPool mount("", 32 * kMebi, TestPool::kFile);
  make_sparse(mount, "c");
  EXPECT_TRUE(eventually([&] { return allocated(mount, "c") < 14 * kMebi; }));
  expect_intact(mount, "c");
}

TEST_F(Compacting, OptionsChooseTheHeads) {
  const auto extents_by_head = [](const std::string& options) {
    const MountedPool mount(options);
    for (const std::string name : {"a.ice", "b.fire", "c.mp4"}) {
      write_file(mount / name, noise(1, kFileBytes));
    }
    return fmt::format("hot {} warm {} cold {}", statistic(mount.path(), "by_head.hot"),
                       statistic(mount.path(), "by_head.warm"),
                       statistic(mount.path(), "by_head.cold"));
  };
  EXPECT_EQ(extents_by_head(""), "hot 0 warm 1 cold 1");
  EXPECT_EQ(extents_by_head("hot_ext=fire:ICE,cold_ext="), "hot 1 warm 1 cold 0");
  EXPECT_EQ(extents_by_head("separation=off"), "hot 0 warm 0 cold 0");
  for (const std::string option : {"separation=maybe", "cleaner", "hot_ext=.db"}) {
    EXPECT_THAT(run({built_program("pmfuse"), "pool", "mount", "-o", option}),
                FailsWith(2, "bad option '" + option));
  }
}

}  // namespace
}  // namespace pmfuse
