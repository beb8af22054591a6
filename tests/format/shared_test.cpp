// The frozen pools that have checksums and clones, and the older ones as they take on both.
#include <gmock/gmock.h>

#include "format/frozen_pools.h"
#include "format/listing.h"
#include "format/superblock.h"
#include "fsck/damage_cases.h"
#include "fsck/run_fsck.h"
#include "support/mounted_pool.h"
#include "volume/reclaim/reclaim_thread.h"
#include "volume/snapshot/snapshot.h"

namespace pmfuse {
namespace {

using testing::IsEmpty;

class FrozenFeature : public testing::TestWithParam<std::string> {
 protected:
  bool has_crashed() const { return GetParam().ends_with("crashed"); }
  std::uint64_t features() const {
    return find_superblock(*medium_)->superblock.incompatible_features;
  }
  std::unique_ptr<Volume> mount() {
    auto engine = mount_sample(*medium_);
    ReclaimThread(*engine).finish();
    return engine;
  }
  void expect_as_listed() {
    const FsckReport found = check(*medium_);
    EXPECT_THAT(found.errors, IsEmpty());
    EXPECT_EQ(found.was_clean, !has_crashed());
    const std::string listing = read_file(frozen_path(GetParam() + ".txt"));
    EXPECT_EQ(list_pool(*mount()), listing);
    const auto repaired = thaw(GetParam());
    EXPECT_THAT(repair(*repaired).errors_left, IsEmpty());
    EXPECT_EQ(list_pool(*mount_sample(*repaired)), listing);
  }
  FsckReport expect_clean() {
    const FsckReport report = check(*medium_);
    EXPECT_THAT(report.errors, IsEmpty());
    EXPECT_TRUE(report.was_clean);
    return report;
  }
  // What reading the start of a file gives once a bit of it has been flipped.
  int error_after_flip(const std::string& path) {
    const auto copy = PoolImage(*medium_).restore();
    Corrupter corrupter(*medium_, *copy);
    const bool is_inline = corrupter.root_object(path) == 0;
    corrupter.flip(is_inline ? inline_data_of(corrupter.inode(path)) : corrupter.page(path, 0), 1);
    return read_tree(*copy).at(path).error;
  }

  const std::unique_ptr<SimulatedMedium> medium_ = thaw(GetParam());
};

class FrozenChecksums : public FrozenFeature {};

TEST_P(FrozenChecksums, StillTellDamage) {
  EXPECT_EQ(features(), 8U);
  EXPECT_NE(medium_->load(ObjectFinder(*medium_).coffer("/unchecked") * kExtentBytes) & kMapSumMask,
            0U);
  expect_as_listed();
  expect_clean();
  for (const char* path : {"/content/inline", "/content/two-levels", "/content/cut",
                           "/special/short link", "/special/long link"}) {
    EXPECT_EQ(error_after_flip(path), EIO) << path;
  }
  if (has_crashed()) {
    EXPECT_EQ(error_after_flip("/appended"), EIO);
  }
  EXPECT_EQ(error_after_flip("/unchecked/file"), 0);
}

INSTANTIATE_TEST_SUITE_P(Features, FrozenChecksums,
                         testing::Values("checksums", "checksums_crashed"), kByName);

class FrozenClones : public FrozenFeature {};

TEST_P(FrozenClones, StillShareAndComeApart) {
  EXPECT_EQ(features(), 16U);
  const Offset count = map_word_at(ObjectFinder(*medium_).page("/source", 0));
  EXPECT_EQ(medium_->load(count), shared_word(has_crashed() ? 3 : 2));
  expect_as_listed();
  EXPECT_EQ(medium_->load(count), shared_word(2));
  {
    const auto engine = mount();
    const auto at = [&](std::string_view path) { return find_path(*engine, path).value(); };
    const auto text = std::as_bytes(std::span("new"));
    EXPECT_TRUE(engine->write(at("/dir/clone"), 0, text));
    EXPECT_EQ(read_tree(*engine).at("/source").data.at(0), pattern_for("source", kSourceBytes));
    EXPECT_EQ(engine->write(at("/backups/monday/file"), 0, text), refuse(EROFS));
    EXPECT_TRUE(delete_snapshot(*engine, at("/backups"), "monday"));
    EXPECT_TRUE(engine->unlink(kRootIno, "source") && engine->unlink(at("/dir"), "clone"));
  }
  EXPECT_LT(expect_clean().usage.used_bytes, kSourceBytes / 2);
}

INSTANTIATE_TEST_SUITE_P(Features, FrozenClones, testing::Values("clones", "clones_crashed"),
                         kByName);

class FrozenThenShared : public FrozenFeature {};

TEST_P(FrozenThenShared, TakesClonesAndChecksumsInPlace) {
  const std::uint64_t before = features();
  const std::uint64_t used_bytes = check(*medium_).usage.used_bytes;
  {
    const auto engine = mount();
    EXPECT_TRUE(clone_file(*engine, "/content/two-levels", kRootIno, "clone"));
    EXPECT_TRUE(take_snapshot(*engine, find_path(*engine, "/special").value(), kRootIno, "snap"));
    EXPECT_TRUE(engine->admin().set_coffer(ObjectFinder(*medium_).coffer(), {.checksums = true}));
    EXPECT_TRUE(put_file(*engine, kRootIno, "checked", pattern_for("checked", 5000)));
  }
  EXPECT_LT(expect_clean().usage.used_bytes, used_bytes + 10 * kPageBytes);
  EXPECT_EQ(features(), before | 8 | 16);
  const Snapshot tree = read_tree(*medium_);
  EXPECT_EQ(tree.at("/clone").data, tree.at("/content/two-levels").data);
  EXPECT_EQ(tree.at("/snap/long link").data, tree.at("/special/long link").data);
  EXPECT_EQ(error_after_flip("/checked"), EIO);
}

INSTANTIATE_TEST_SUITE_P(Version1, FrozenThenShared, testing::Values("clean", "crashed"), kByName);

}  // namespace
}  // namespace pmfuse
