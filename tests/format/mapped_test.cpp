// The frozen pools with whole extents and mapped files, and what mapping does to those of
// version 1. sample_pool.h says what the former were made from.
#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "format/frozen_pools.h"
#include "format/listing.h"
#include "format/superblock.h"
#include "fsck/run_fsck.h"
#include "fsck/sample_pool.h"
#include "support/files.h"
#include "verify/inspect/inspect.h"
#include "volume/mapping/mapping.h"
#include "volume/reclaim/reclaim_thread.h"

namespace pmfuse {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;

class Thawed : public testing::TestWithParam<std::string> {
 protected:
  // Release 1 refuses a pool if and only if this is not zero.
  std::uint64_t features() const {
    return find_superblock(*medium_)->superblock.incompatible_features;
  }
  Ino at(std::string_view path) { return find_path(*engine_, path).value(); }
  std::string content(std::string_view path) {
    std::string bytes(engine_->get_attributes(at(path))->size_bytes, '?');
    EXPECT_EQ(engine_->read(at(path), 0, std::as_writable_bytes(std::span(bytes))), bytes.size());
    return bytes;
  }
  void resize(std::string_view path, std::uint64_t bytes) {
    EXPECT_TRUE(engine_->set_attributes(at(path), {.size_bytes = bytes}));
  }
  void mount() {
    engine_ = mount_sample(*medium_);
    ReclaimThread(*engine_).finish();
  }
  FsckReport unmount_and_check() {
    EXPECT_TRUE(engine_->unmount());
    const FsckReport report = check(*medium_);
    EXPECT_THAT(report.errors, IsEmpty());
    EXPECT_TRUE(report.was_clean);
    EXPECT_EQ(report.reclaimable_bytes, 0U);
    return report;
  }
  // Maps the first chunk as devdax would, and stores to it. Returns what the file then holds.
  std::string map_and_store(std::string_view path) {
    std::string wanted = content(path);
    EXPECT_TRUE(map_file(*engine_, at(path), {0, kExtentBytes})) << path;
    store_mapped(*engine_, at(path), 10, "stored");
    EXPECT_TRUE(end_mappings(*engine_, at(path)));
    return wanted.replace(10, 6, "stored");
  }

  const std::unique_ptr<SimulatedMedium> medium_ = thaw(GetParam());
  std::unique_ptr<Volume> engine_;
};

class FrozenWhole : public Thawed {
 protected:
  bool has_crashed() const { return GetParam() == "mapped"; }
};

std::string marked(std::uint64_t bytes, std::initializer_list<std::uint64_t> marks) {
  std::string text(bytes, '\0');
  for (const std::uint64_t at : marks) text.replace(at, kMarkBytes, mark_for(at));
  return text;
}

TEST_P(FrozenWhole, HoldsWhatWasWritten) {
  const FsckReport found = check(*medium_);
  EXPECT_THAT(found.errors, IsEmpty());
  EXPECT_EQ(found.was_clean, !has_crashed());
  EXPECT_EQ(features(), has_crashed() ? 6U : 4U);
  EXPECT_THAT(inspect_pool(*medium_, 100).value().dump(), HasSubstr(R"("use":"whole")"));
  medium_->discard_private();
  EXPECT_THAT(
      inspect_path(*medium_, "/dir/whole", 100).value().dump(),
      testing::AllOf(HasSubstr(R"("kind":"unwritten")"), testing::Not(HasSubstr("damage"))));
  medium_->discard_private();
  EXPECT_EQ(list_pool(*mount_sample(*medium_, /*read_only=*/true)),
            read_file(frozen_path(GetParam() + ".txt")));
  medium_->discard_private();

  EXPECT_THAT(repair(*medium_).errors, IsEmpty());
  mount();
  EXPECT_TRUE(content("/whole") ==
              marked(2 * kExtentBytes, {0, kExtentBytes, 2 * kExtentBytes - kMarkBytes}));
  EXPECT_TRUE(content("/dir/whole") == marked(kExtentBytes / 2, {0}));
  EXPECT_TRUE(content("/pen/whole") == marked(kExtentBytes, {0}));
  unmount_and_check();
}

TEST_P(FrozenWhole, CanBeChangedAndMappedAgain) {
  mount();
  // Into the hole of one file, and into the reserved pages of another.
  std::map<std::string, std::string> wanted;
  for (const auto& [path, offset] :
       {std::pair{"/whole", kPunchedAt + 7}, {"/dir/whole", kExtentBytes - 9000}}) {
    std::string& bytes = wanted[path] = content(path);
    bytes.resize(std::max<std::size_t>(bytes.size(), offset + 1));
    bytes[offset] = 'w';
    EXPECT_EQ(engine_->write(at(path), offset, std::as_bytes(std::span("w", 1))), 1U);
    EXPECT_TRUE(content(path) == bytes) << path;
  }
  for (auto& [path, bytes] : wanted)
    EXPECT_TRUE(map_and_store(path) == bytes.replace(10, 6, "stored"));
  unmount_and_check();
  mount();
  for (const auto& [path, bytes] : wanted) EXPECT_TRUE(content(path) == bytes) << path;
}

TEST_P(FrozenWhole, GivesBackItsSpaceAndItsFeatures) {
  mount();
  EXPECT_GT(unmount_and_check().usage.used_bytes, 4 * kExtentBytes);
  EXPECT_EQ(features(), 4U);
  mount();
  EXPECT_TRUE(engine_->unlink(kRootIno, "whole"));
  EXPECT_TRUE(engine_->admin().delete_coffer(kRootIno, "pen", /*force=*/true));
  resize("/dir/whole", 100);
  EXPECT_LT(unmount_and_check().usage.used_bytes, kExtentBytes / 8);
  EXPECT_EQ(features(), 0U);
}

INSTANTIATE_TEST_SUITE_P(Features, FrozenWhole, testing::Values("whole", "mapped"), kByName);

class FrozenWhileMapped : public Thawed {};

TEST_P(FrozenWhileMapped, KeepsTheStoresWithinTheSizeAndShowsNoOthers) {
  for (const bool reclaims_first : {true, false}) {
    const auto medium = thaw(GetParam());
    EXPECT_THAT(inspect_path(*medium, "/huge", 1).value().dump(), HasSubstr(R"("flags":"mapped")"));
    medium->discard_private();
    engine_ = mount_sample(*medium);
    if (reclaims_first) ReclaimThread(*engine_).finish();
    for (const char* path : {"/huge", "/paged"}) {
      if (reclaims_first) {
        EXPECT_EQ(engine_->get_attributes(at(path))->sectors, pages_for(kMappedFileBytes) * 8);
      }
      EXPECT_TRUE(content(path) == marked(kMappedFileBytes, {0})) << path;
      resize(path, kExtentBytes);
      EXPECT_TRUE(content(path) == marked(kExtentBytes, {0})) << path;
    }
    engine_.reset();
    EXPECT_THAT(check(*medium).errors, IsEmpty());
  }
}

INSTANTIATE_TEST_SUITE_P(Features, FrozenWhileMapped, testing::Values("mapped"), kByName);

class FrozenThenMapped : public Thawed {};

TEST_P(FrozenThenMapped, UsesWholeExtentsInPlace) {
  const std::uint64_t before = features();
  mount();
  const char* const large = "/content/two-levels";
  resize(large, kExtentBytes);
  EXPECT_TRUE(engine_->allocate(at(large), 0, 0, kExtentBytes));
  std::map<std::string, std::string> wanted;
  for (const char* path : {large, "/content/inline", "/content/cut", "/content/unwritten",
                           "/coffers/sync/in sync", "/coffers/direct/in direct"}) {
    wanted[path] = map_and_store(path);
  }
  const std::string listing = list_pool(*engine_);
  unmount_and_check();
  EXPECT_EQ(features(), before | static_cast<std::uint64_t>(Feature::kWholeExtents));

  mount();
  EXPECT_EQ(list_pool(*engine_), listing);
  for (const auto& [path, bytes] : wanted) EXPECT_TRUE(content(path) == bytes) << path;
  resize(large, 0);
  unmount_and_check();
  EXPECT_EQ(features(), before);
}

INSTANTIATE_TEST_SUITE_P(Version1, FrozenThenMapped, testing::Values("clean", "crashed"), kByName);
INSTANTIATE_TEST_SUITE_P(Features, FrozenThenMapped, testing::Values("chattr"), kByName);

}  // namespace
}  // namespace pmfuse
