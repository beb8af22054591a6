// Pools of format version 1 and of each feature, as they were first written. If a change fails
// here, it would strand the pools of users: fix the change, and never the pools or their listings.
#include <fcntl.h>
#include <sys/stat.h>

#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "format/dissolve.h"
#include "format/frozen_pools.h"
#include "format/listing.h"
#include "format/superblock.h"
#include "fsck/run_fsck.h"
#include "fsck/sample_pool.h"
#include "support/mounted_pool.h"
#include "verify/inspect/inspect.h"
#include "volume/reclaim/reclaim_thread.h"

namespace pmfuse {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;

class Frozen : public testing::TestWithParam<std::string> {
 protected:
  const std::string expected_ = read_file(frozen_path(GetParam() + ".txt"));
};

TEST_P(Frozen, IsReadChangedAndCheckedByTheEngine) {
  const auto medium = thaw(GetParam());
  const FsckReport found = check(*medium);
  EXPECT_THAT(found.errors, IsEmpty());
  EXPECT_EQ(found.was_clean, GetParam() != "crashed");
  EXPECT_EQ(list_pool(*mount_sample(*medium, /*read_only=*/true)), expected_);
  medium->discard_private();

  const auto engine = mount_sample(*medium);
  ReclaimThread(*engine).finish();
  EXPECT_EQ(list_pool(*engine), expected_);
  // Today's code must be able to grow and to free what that version made.
  for (const char* path :
       {"/names/split", "/coffers/async/between/nested", "/coffers/sync", "/coffers/direct"}) {
    EXPECT_TRUE(
        put_file(*engine, find_path(*engine, path).value(), "new", pattern_for("new", 9000)))
        << path;
  }
  const Ino content = find_path(*engine, "/content").value();
  for (const char* name : {"tall", "unwritten", "two-levels"})
    EXPECT_TRUE(engine->unlink(content, name));
  EXPECT_TRUE(engine->unlink(find_path(*engine, "/xattrs").value(), "all"));
  EXPECT_TRUE(engine->unmount());
  const FsckReport after = check(*medium);
  EXPECT_THAT(after.errors, IsEmpty());
  EXPECT_TRUE(after.was_clean);
  EXPECT_EQ(after.reclaimable_bytes, 0U);
}

TEST_P(Frozen, LosesNothingToARepair) {
  const auto medium = thaw(GetParam());
  EXPECT_THAT(repair(*medium).errors, IsEmpty());
  EXPECT_EQ(list_pool(*mount_sample(*medium)), expected_);
}

class FrozenMount : public MountTest, public testing::WithParamInterface<std::string> {};

TEST_P(FrozenMount, IsServedByTheDaemon) {
  const std::string bytes = frozen_bytes(GetParam());
  MountedPool mount("noatime", bytes.size(), TestPool::kFile);
  mount.unmount();
  write_file(mount.pool().path(), bytes);
  EXPECT_EQ(mount.fsck().status, 0);
  mount.mount();
  EXPECT_EQ(list_mount(mount.path()),
            without_engine_lines(read_file(frozen_path(GetParam() + ".txt"))));
  mount.unmount();
  EXPECT_EQ(mount.fsck().status, 0);
}

TEST_P(FrozenMount, GrowsUnmountedAndMounted) {
  const std::string bytes = frozen_bytes(GetParam());
  MountedPool mount("noatime", bytes.size(), TestPool::kFile);
  const auto grow_by = [&](std::size_t more) {
    const Finished grown = run({built_program("pmfusectl"), "grow", "--size",
                                std::to_string(bytes.size() + more), mount.pool().path()});
    EXPECT_THAT(grown.output, HasSubstr("Grew the pool"));
  };
  mount.unmount();
  write_file(mount.pool().path(), bytes);
  grow_by(2 << 20);
  mount.mount();
  grow_by(4 << 20);
  EXPECT_EQ(list_mount(mount.path()),
            without_engine_lines(read_file(frozen_path(GetParam() + ".txt"))));
  mount.unmount();
  EXPECT_EQ(mount.fsck().status, 0);
}

const auto kFrozenNames = testing::Values("clean", "crashed");
INSTANTIATE_TEST_SUITE_P(Version1, Frozen, kFrozenNames, kByName);
INSTANTIATE_TEST_SUITE_P(Version1, FrozenMount, kFrozenNames, kByName);
INSTANTIATE_TEST_SUITE_P(Features, Frozen, testing::Values("chattr"), kByName);
INSTANTIATE_TEST_SUITE_P(Features, FrozenMount,
                         testing::Values("chattr", "whole", "checksums", "clones", "dissolving"),
                         kByName);

TEST(Features, ProvisionalPagesGoWithReclaimAndTheirFeatureAtUnmount) {
  const auto medium = thaw("provisional");
  const auto is_on = [&] {
    return find_superblock(*medium)->superblock.has(Feature::kProvisional);
  };
  EXPECT_THAT(check(*medium).errors, IsEmpty());
  EXPECT_EQ(list_pool(*mount_sample(*medium, /*read_only=*/true)),
            read_file(frozen_path("provisional.txt")));
  medium->discard_private();
  EXPECT_THAT(repair(*medium).errors, IsEmpty());
  EXPECT_TRUE(mount_sample(*medium)->unmount());  // Before reclaim has run.
  EXPECT_TRUE(is_on());

  const auto engine = mount_sample(*medium);
  const Ino file = find_path(*engine, "/mapped").value();
  EXPECT_EQ(engine->get_attributes(file)->sectors, 8 * 8U);
  // This mount wants two of the pages again, and reclaim must leave it those.
  EXPECT_TRUE(engine->reserve_holes(file, {6 * kPageBytes, 8 * kPageBytes}, [](FileRange) {}));
  ReclaimThread(*engine).finish();
  EXPECT_EQ(engine->get_attributes(file)->sectors, 4 * 8U);
  EXPECT_TRUE(engine->unmount());
  EXPECT_FALSE(is_on());
  EXPECT_THAT(check(*medium).errors, IsEmpty());
  EXPECT_THAT(list_pool(*mount_sample(*medium)), HasSubstr("size 32768 sectors 16 "));
}

TEST(Features, AHalfDissolvedCofferIsFinishedByWhoeverMayWrite) {
  const std::string expected = read_file(frozen_path("dissolving.txt"));
  for (const bool is_by_repair : {false, true}) {
    const auto medium = thaw("dissolving");
    EXPECT_THAT(inspect_pool(*medium, 9).value().dump(), HasSubstr(R"("features":"dissolving")"));
    medium->discard_private();
    if (is_by_repair) {
      EXPECT_THAT(repair(*medium).errors, IsEmpty());
    } else {
      const auto engine = mount_sample(*medium, /*read_only=*/true);
      EXPECT_EQ(list_pool(*engine), expected);
      MountOptions writable = engine->options();
      writable.read_only = false;
      ASSERT_TRUE(engine->remount(writable, [&]() -> Outcome<> {
        medium->discard_private();
        return {};
      }));
    }
    EXPECT_EQ(find_superblock(*medium)->superblock.incompatible_features, 0U);
    EXPECT_THAT(check(*medium).errors, IsEmpty());
    const auto engine = mount_sample(*medium);
    EXPECT_EQ(list_pool(*engine), expected);
    EXPECT_EQ(engine->admin().list_coffers().size(), 2U);
  }
}

TEST(Features, ALargeHalfDissolvedCofferIsRefusedByWhoeverMayNotWrite) {
  constexpr std::uint64_t kFileBytes = 1ULL << 30;
  SimulatedMedium medium(kFileBytes + (64 << 20));
  ASSERT_TRUE(format_pool(medium, {.seed = 1}));
  auto engine = mount_sample(medium);
  ASSERT_TRUE(engine->admin().create_coffer(kRootIno, "c", 0755, {}, {}));
  const Ino file = put_file(*engine, find_path(*engine, "/c").value(), "file", "text").value();
  ASSERT_TRUE(engine->allocate(file, FALLOC_FL_KEEP_SIZE, 0, kFileBytes));
  ASSERT_TRUE(engine->sync());
  // As if the daemon had been killed just after the commit point.
  engine->abandon();
  const ObjectFinder finder(medium);
  const PmDissolve record{seal(target_link_of(finder.entry("/c"))), seal(finder.coffer("/c"))};
  ASSERT_TRUE(enable_feature(medium, Feature::kDissolving));
  medium.copy(kDissolveOffset, &record, sizeof record);

  const std::uint64_t stores = medium.shared_stores();
  const auto expect_refusal = [](const auto& outcome) {
    ASSERT_FALSE(outcome.has_value());
    EXPECT_THAT(outcome.error().message, HasSubstr("run fsck.pmfuse -p"));
  };
  expect_refusal(Volume::mount(medium, sample_options(/*read_only=*/true)));
  expect_refusal(fsck(medium));
  expect_refusal(inspect_pool(medium, 1));
  EXPECT_EQ(medium.shared_stores(), stores);

  EXPECT_THAT(fsck(medium, {.mode = FsckMode::kPreen}).value().errors, IsEmpty());
  engine = mount_sample(medium, /*read_only=*/true);
  EXPECT_EQ(find_path(*engine, "/c/file").value(), file);
  EXPECT_EQ(engine->coffer_of(file), engine->coffer_of(kRootIno));
}

TEST(Features, InspectShowsThem) {
  const auto medium = thaw("chattr");
  EXPECT_THAT(inspect_pool(*medium, 1).value().dump(), HasSubstr(R"("features":"chattr")"));
  EXPECT_THAT(inspect_path(*medium, "/flags", 1).value().dump(),
              HasSubstr(R"("flags":"immutable append-only nodump noatime")"));
}

// The listings came from an engine. This compares with what the pools were made from, and shows
// that they hold the structures that they are meant to.
TEST(Version1, HoldsWhatWasWritten) {
  const auto medium = thaw("crashed");
  const auto inspect = [&](std::string_view path) {
    const std::string text =
        (path.empty() ? inspect_pool(*medium, 1000) : inspect_path(*medium, path, 1000))
            .value()
            .dump();
    medium->discard_private();
    return text;
  };
  const std::pair<const char*, const char*> structures[] = {
      {"", R"("state":"sealed")"},
      {"", R"("state":"abandoned")"},
      {"/content/tall", R"("slots":"31.31.31.31.31.31.31")"},
      {"/content/unwritten", R"("kind":"unwritten")"},
      {"/content/inline", R"("inline":true)"},
      {"/content/hot.log", R"("temperature":"hot")"},
      {"/content/cold.mkv", R"("temperature":"cold")"},
      {"/xattrs/all", R"("kind":"inline")"},
      {"/xattrs/split", R"("kind":"node")"}};
  for (const auto& [path, structure] : structures) EXPECT_THAT(inspect(path), HasSubstr(structure));
  EXPECT_THAT(inspect("/names/split"), testing::ContainsRegex(R"("slots":"[0-9]+","kind":"node")"));
  EXPECT_GT(check(*medium).reclaimable_bytes, kExtentBytes + 9000 + 6000);

  const Snapshot tree = read_tree(*medium);
  EXPECT_EQ(tree.at("/content/two-levels").data.at(0),
            pattern_for("two-levels", 33 * kPageBytes + 7));
  EXPECT_EQ(tree.at("/content/cut").data.at(0), pattern_for("cut", kPageBytes + 10));
  EXPECT_EQ(tree.at("/xattrs/all").xattrs.at("user.65536"), pattern_for("value", 65536));
  EXPECT_EQ(tree.at("/names/split/259").link_count, 260U);
  EXPECT_EQ(tree.at("/coffers/async/between/replaced").data.at(0), pattern_for("moved", 7000));
  EXPECT_TRUE(tree.contains("/coffers/async/between/nested/in nested"));
  for (const char* path :
       {"/half made", "/coffers/deleted", "/coffers/async/moved",
        "/coffers/async/deleted while open", "/coffers/async/between/nested/never durable"}) {
    EXPECT_FALSE(tree.contains(path)) << path;
  }
}

}  // namespace
}  // namespace pmfuse
