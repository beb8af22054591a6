// Pools that have grown, on media that take memory only where they are used.
#include <set>
#include <thread>

#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "format/frozen_pools.h"
#include "format/listing.h"
#include "format/superblock.h"
#include "fsck/run_fsck.h"
#include "fsck/sample_pool.h"
#include "support/files.h"
#include "verify/inspect/inspect.h"
#include "volume/coffer_table.h"
#include "volume/dissolve.h"
#include "volume/scrub/scrub.h"

namespace pmfuse {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Pair;

// The first two extents that hold a part of the table, in a pool that was made with up to 510 GiB.
constexpr std::uint64_t kFirstGroup = 510 * 512;
constexpr std::uint64_t kSecondGroup = kFirstGroup + 511 * 512;
constexpr std::uint64_t kTwoTerabytes = 2ULL << 40;

std::unique_ptr<SimulatedMedium> small_pool_on(std::uint64_t medium_bytes) {
  auto medium = std::make_unique<SimulatedMedium>(medium_bytes);
  EXPECT_TRUE(format_pool(*medium, {.seed = 1, .bytes_max = 16 << 20}));
  return medium;
}

PmSuperblock superblock_on(const Medium& medium) {
  return find_superblock(medium).value().superblock;
}

TEST(Grown, TheTableGoesOnInTheFirstExtentOfEachGroup) {
  const TableLayout table(1);
  std::vector<std::pair<std::uint64_t, std::uint64_t>> runs;
  table.for_each_run(kFirstGroup - 1, kSecondGroup + 2,
                     [&](Offset words, std::uint64_t bytes) { runs.emplace_back(words, bytes); });
  EXPECT_THAT(runs, ElementsAre(Pair(kExtentBytes - 8, 8),
                                Pair(kFirstGroup * kExtentBytes, kExtentBytes - kPageBytes),
                                Pair(kSecondGroup * kExtentBytes, 16)));
  EXPECT_EQ(table.usable_of(kFirstGroup), kFirstGroup - 1);
  EXPECT_EQ(table.usable_of(kFirstGroup + 1), kFirstGroup - 1);
  EXPECT_EQ(table.usable_of(kSecondGroup + 2), kSecondGroup - 1);
  EXPECT_FALSE(TableLayout(2).is_pool_extent(kFirstGroup));
}

TEST(Grown, PoolsOfRelease1KeepTheirFilesAndGainNoFeature) {
  for (const std::string name : {"clean", "crashed"}) {
    const std::string bytes = frozen_bytes(name);
    SimulatedMedium medium(2 * bytes.size());
    std::memcpy(medium.raw_bytes().data(), bytes.data(), bytes.size());
    ASSERT_TRUE(grow_pool(medium, medium.size_bytes()));
    EXPECT_EQ(superblock_on(medium).incompatible_features, 0U);
    const FsckReport report = check(medium);
    EXPECT_THAT(report.errors, IsEmpty());
    EXPECT_EQ(report.total_bytes, medium.size_bytes());
    EXPECT_EQ(list_pool(*mount_sample(medium, /*read_only=*/true)),
              read_file(frozen_path(name + ".txt")));
  }
}

TEST(Grown, ADamagedSuperblockStopsItUntilTheOtherCopyHasRestoredIt) {
  const auto medium = small_pool_on(64 << 20);
  // The backup is not at the medium's end, before this growth or after it.
  for (const std::uint64_t bytes : {32 << 20, 64 << 20}) {
    medium->store(offsetof(PmSuperblock, hash_seed), 0);
    const std::uint64_t stores = medium->shared_stores();
    EXPECT_EQ(grow_pool(*medium, bytes).error().error, EUCLEAN);
    EXPECT_EQ(medium->shared_stores(), stores);
    EXPECT_EQ(repair(*medium).errors.size(), 1U);
    ASSERT_TRUE(grow_pool(*medium, bytes));
  }
  medium->zero(0, kPageBytes);
  EXPECT_EQ(repair(*medium).total_bytes, 64U << 20);
  EXPECT_THAT(check(*medium).errors, IsEmpty());
}

TEST(Grown, ABadPageInTheNewSpaceLeavesTheOldSize) {
  const auto medium = small_pool_on(32 << 20);
  medium->lose(backup_superblock_at(32 << 20), kPageBytes);
  const auto engine = mount_sample(*medium);
  EXPECT_EQ(engine->grow(32 << 20).error().error, EIO);
  EXPECT_EQ(superblock_on(*medium).size_bytes, 16U << 20);
  EXPECT_TRUE(engine->grow(30 << 20));
}

TEST(Grown, WhileCoffersAreDissolved) {
  constexpr std::uint64_t kBytes = 512 << 20;
  const auto medium = small_pool_on(kBytes);
  auto engine = mount_sample(*medium);
  std::atomic<bool> has_grown = false;
  const std::jthread grower([&] {
    for (std::uint64_t bytes = 18 << 20; bytes <= kBytes; bytes += kExtentBytes)
      EXPECT_TRUE(engine->grow(bytes));
    has_grown = true;
  });
  do {
    ASSERT_TRUE(engine->admin().create_coffer(kRootIno, "c", 0755, {}, {}));
    ASSERT_TRUE(dissolve_coffer(*engine, kRootIno, "c"));
    ASSERT_TRUE(engine->rmdir(kRootIno, "c"));
    ASSERT_TRUE(engine->admin().compact(engine->coffer_of(kRootIno)));
  } while (!has_grown);
  ASSERT_TRUE(engine->unmount());
  EXPECT_EQ(superblock_on(*medium).size_bytes, kBytes);
  EXPECT_FALSE(superblock_on(*medium).has(Feature::kDissolving));
  EXPECT_THAT(check(*medium).errors, IsEmpty());
}

TEST(Grown, AHalfDissolvedPoolGrowsAndIsFinishedLater) {
  const std::string bytes = frozen_bytes("dissolving");
  SimulatedMedium medium(2 * bytes.size());
  std::memcpy(medium.raw_bytes().data(), bytes.data(), bytes.size());
  ASSERT_TRUE(grow_pool(medium, medium.size_bytes()));
  EXPECT_EQ(list_pool(*mount_sample(medium)), read_file(frozen_path("dissolving.txt")));
  EXPECT_EQ(superblock_on(medium).size_bytes, medium.size_bytes());
  EXPECT_EQ(superblock_on(medium).incompatible_features, 0U);
}

// The crash checker's media are too small for this, so the order of its stores is checked here.
TEST(Grown, ToTerabytesWhileMountedAndDurablyBeforeTheSizeChanges) {
  const auto medium = small_pool_on(kTwoTerabytes);
  auto engine = mount_sample(*medium);
  const Ino file = put_file(*engine, kRootIno, "old", pattern_for("old", 9000)).value();
  ASSERT_TRUE(engine->sync());
  std::set<std::uint64_t> stored;
  std::set<std::uint64_t> flushed;
  medium->observe([&](const MediumEvent& event) {
    if (event.kind == MediumEvent::kFence) flushed.clear();
    if (event.kind == MediumEvent::kStore && event.offset == offsetof(PmSuperblock, size_bytes)) {
      EXPECT_EQ(stored.size() + flushed.size(), 0U);
    }
    for (std::uint64_t i = 0; i < lines_in(event.offset, event.bytes); ++i) {
      const std::uint64_t line = event.offset / kLineBytes + i;
      if (event.kind == MediumEvent::kStore) stored.insert(stored.end(), line);
      if (event.kind == MediumEvent::kFlush && stored.erase(line) != 0) flushed.insert(line);
    }
  });
  // The pool ends just before a part of the table, on it, and far beyond it.
  for (const std::uint64_t extents : {kFirstGroup, kFirstGroup + 1, kTwoTerabytes / kExtentBytes}) {
    ASSERT_TRUE(engine->grow(extents * kExtentBytes));
    EXPECT_EQ(superblock_on(*medium).has(Feature::kSplitTable), extents > kFirstGroup);
    EXPECT_EQ(engine->coffers().extents.balance_of(1).free,
              TableLayout(1).usable_of(extents) - engine->coffers().extents.balance_of(1).owned);
  }
  medium->observe({});

  const std::string listing = list_pool(*engine);
  const Space space = engine->space().value();
  EXPECT_GT(space.free_pages * kPageBytes, kTwoTerabytes / 100 * 99);
  ASSERT_TRUE(engine->unmount());
  EXPECT_THAT(fsck(*medium, {.quick = true}).value().errors, IsEmpty());
  engine = mount_sample(*medium);
  EXPECT_EQ(engine->lookup(kRootIno, "old")->ino, file);
  EXPECT_EQ(list_pool(*engine), listing);
  EXPECT_EQ(engine->space()->total_pages, space.total_pages);
  EXPECT_EQ(engine->space()->free_pages, space.free_pages);
}

// One test, since the first look at every extent's map takes a second.
TEST(Grown, TheFrozenPoolWithASplitTableIsReadCheckedAndRepaired) {
  const auto medium = thaw_pages("grown");
  const std::string expected = read_file(frozen_path("grown.txt"));
  EXPECT_THAT(check(*medium).errors, IsEmpty());
  const std::string shown = inspect_pool(*medium, 100).value().dump();
  medium->discard_private();
  EXPECT_THAT(shown, HasSubstr("split-table"));
  EXPECT_THAT(shown, HasSubstr(fmt::format(R"("first":{},"count":1,"offset":{},"use":"pool")",
                                           kFirstGroup, kFirstGroup * kExtentBytes)));
  const Offset far_file = ObjectFinder(*medium).inode("/far/file");
  EXPECT_GT(extent_of(far_file), kFirstGroup);

  medium->zero(kFirstGroup * kExtentBytes, kPageBytes);
  EXPECT_THAT(repair(*medium).errors_left, IsEmpty());
  EXPECT_EQ(medium->load(kFirstGroup * kExtentBytes), seal(kPoolExtent));
  const auto engine = mount_sample(*medium);
  EXPECT_EQ(list_pool(*engine), expected);
  EXPECT_TRUE(put_file(*engine, find_path(*engine, "/far").value(), "new", pattern_for("new", 9)));
  ASSERT_TRUE(dissolve_coffer(*engine, kRootIno, "far"));
  EXPECT_EQ(medium->load(TableLayout(1).word_at(extent_of(far_file))), seal(1));

  const auto findings = [&] {
    WalkProgress progress;
    Scrub scrub(*engine, progress);
    EXPECT_TRUE(scrub.run());
    return scrub.finding_count();
  };
  EXPECT_EQ(findings(), 0U);
  medium->store(TableLayout(1).word_at(extent_of(medium->size_bytes()) - 1), 0);
  EXPECT_NE(findings(), 0U);
}

}  // namespace
}  // namespace pmfuse
