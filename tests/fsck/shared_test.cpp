// Shared pages, snapshots and checksums, beyond what repair_test.cpp asks of every damage case.
#include <sys/stat.h>

#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "format/checksum.h"
#include "format/superblock.h"
#include "fsck/damage_cases.h"
#include "fsck/run_fsck.h"
#include "verify/fsck/report/report.h"
#include "volume/snapshot/snapshot.h"

namespace pmfuse {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::UnorderedElementsAre;

class SharedSample : public testing::Test {
 protected:
  // Each as "path position+bytes".
  static std::vector<std::string> bad_ranges(const std::vector<Finding>& errors) {
    std::vector<std::string> ranges;
    for (const Finding& error : errors) {
      EXPECT_TRUE(fault::kBadChecksum.is(error)) << error;
      ranges.push_back(error.path + " " + std::to_string(error.position) + "+" +
                       std::to_string(error.bytes));
    }
    return ranges;
  }

  const std::unique_ptr<SimulatedMedium> pristine_ = sample_image(Sample::kShared).restore();
  const std::unique_ptr<SimulatedMedium> medium_ = sample_image(Sample::kShared).restore();
  Corrupter corrupter_{*pristine_, *medium_};
};

TEST_F(SharedSample, IsSoundAndCountsASharedPageOnce) {
  const FsckReport report = check(*medium_);
  EXPECT_THAT(report.errors, IsEmpty());
  EXPECT_TRUE(report.was_clean);
  EXPECT_LT(report.usage.used_bytes, 2 * kSourceBytes);
}

TEST_F(SharedSample, HasNoErrorInWhatACrashLeaves) {
  const auto crashed = sample_image(Sample::kSharedCrashed).restore();
  const Offset word = map_word_at(corrupter_.page("/source", 0));
  ASSERT_EQ(crashed->load(word), shared_word(3));
  // The tag without the count, and the count without the tag.
  Corrupter crash(*pristine_, *crashed);
  crash.retag(crash.tree_link("/plain", 0), kSharedTag);
  crash.store(map_word_at(crash.page("/plain", 1)), shared_word(2));
  const FsckReport report = repair(*crashed);
  EXPECT_THAT(report.errors, IsEmpty());
  EXPECT_THAT(report.adopted, IsEmpty());
  EXPECT_EQ(crashed->load(word), shared_word(2));
  EXPECT_THAT(check(*crashed).errors, IsEmpty());
  EXPECT_TRUE(read_tree(*crashed) == read_tree(*pristine_));
}

TEST_F(SharedSample, NamesEachFileAndRangeOfDamagedDataAndChangesNothing) {
  for (const std::uint64_t index : {2, 3, 34})
    corrupter_.flip(corrupter_.page("/source", index), 7);
  corrupter_.flip(inline_data_of(corrupter_.inode("/small")), 0);
  const std::uint64_t stores = medium_->shared_stores();
  const FsckReport report = repair(*medium_);
  EXPECT_THAT(bad_ranges(report.errors_left),
              UnorderedElementsAre("/source 8192+8192", "/source 139264+5", "/dir/clone 8192+8192",
                                   "/dir/clone 139264+5", "/small 0+100"));
  EXPECT_EQ(status_of(report), kErrorsLeft);
  EXPECT_THAT(findings_text(report),
              HasSubstr("/source: the data does not match its checksum in bytes 8192 to 16383"));
  EXPECT_THAT(json_of(report).dump(), HasSubstr(R"("position":139264,"bytes":5)"));
  EXPECT_THAT(report.advice, HasSubstr("restore or delete"));
  EXPECT_EQ(medium_->shared_stores(), stores);
}

TEST_F(SharedSample, KeepsDamagedDataUnreadableThroughARepairOfItsLink) {
  const Offset link = corrupter_.tree_link("/source", 2);
  corrupter_.flip(corrupter_.page("/source", 2), 7);
  corrupter_.flip(link, 13);
  corrupter_.store(corrupter_.tree_link("/dir/clone", 2),
                   seal(Pointer(corrupter_.page("/source", 2)).bits()));
  const FsckReport report = fsck(*medium_, {.mode = FsckMode::kPreen}).value();
  EXPECT_THAT(bad_ranges(report.errors_left),
              ElementsAre("/source 8192+4096", "/dir/clone 8192+4096"));
  for (const auto& [path, state] : read_tree(*medium_))
    EXPECT_EQ(state.error, path == "/source" || path == "/dir/clone" ? EIO : 0) << path;
  EXPECT_TRUE(put_file(*mount_sample(*medium_), kRootIno, "new", "the coffer is not stopped"));
}

TEST_F(SharedSample, KeepsDamagedDataUnreadableThoughTheAttributesAreLost) {
  corrupter_.flip(corrupter_.page("/sole", 1), 7);
  damage_case_named("TwinsOfAClone").apply(corrupter_);
  EXPECT_THAT(bad_ranges(repair(*medium_).errors_left), ElementsAre("/sole 4096+4096"));
}

TEST_F(SharedSample, GetsItsSumsAndCountsBackExactly) {
  for (const char* name : {"SumBit", "SumLength", "SharedPointerBit", "ByteOfAShortSymlink",
                           "CountTooLow", "CountBit", "HeaderWithoutClones"}) {
    const auto damaged = damage_case_named(name).on(Sample::kShared);
    repair(*damaged);
    EXPECT_TRUE(PoolImage(*damaged) == sample_image(Sample::kShared)) << name;
  }
}

// What lets fsck take a sum that is one byte off for the damaged part.
TEST(DataSum, IsNeverOneByteOffAfterOneWrongByteOfData) {
  for (unsigned change = 1; change <= 0xff; ++change) {
    const auto byte = static_cast<std::byte>(change);
    std::uint32_t difference = extend_crc(0, &byte, 1);
    for (std::uint64_t distance = 0; distance < kPageBytes; ++distance) {
      ASSERT_GT(difference >> std::countr_zero(difference) / 8 * 8, 0xffU) << change;
      difference = extend_crc(difference, nullptr, 1);
    }
  }
}

TEST_F(SharedSample, HasNoSharedPageWrittenToByARepair) {
  const Offset page = corrupter_.page("/live/longlink", 0);
  corrupter_.flip(page, 1);
  const std::uint64_t damaged = medium_->load(page);
  EXPECT_THAT(bad_ranges(repair(*medium_).errors_left),
              ElementsAre("/live/longlink 0+300", "/backups/monday/longlink 0+300"));
  EXPECT_EQ(medium_->load(page), damaged);
}

TEST_F(SharedSample, SavesWhatACloneHasLostWithoutCopyingIt) {
  corrupter_.point(corrupter_.tree_link("/dir/clone", 5), {});
  const FsckReport report = repair(*medium_);
  ASSERT_EQ(report.adopted.size(), 1U);
  EXPECT_EQ(ObjectFinder(*medium_).page(report.adopted[0], 0), corrupter_.page("/source", 5));
  EXPECT_EQ(medium_->load(map_word_at(corrupter_.page("/source", 5))), shared_word(2));
}

TEST_F(SharedSample, HasItsDataLeftToTheScrubByAnOnlineCheck) {
  corrupter_.flip(corrupter_.page("/plain", 0), 0);
  const auto engine = mount_sample(*medium_);
  EXPECT_TRUE(engine->admin().hold_coffer(corrupter_.coffer(), false, [](const HeldCoffer& held) {
    EXPECT_THAT(fsck_coffer(held)->errors, IsEmpty());
    return false;
  }));
}

TEST_F(SharedSample, HasNoSnapshotTakenForLostFound) {
  {
    const auto engine = mount_sample(*medium_);
    const Ino live = find_path(*engine, "/live").value();
    ASSERT_TRUE(engine->set_attributes(live, {.mode = 0700}));
    ASSERT_TRUE(take_snapshot(*engine, live, kRootIno, "lost+found"));
  }
  corrupter_.point(target_link_of(corrupter_.entry("/small")), {});
  EXPECT_THAT(repair(*medium_).adopted, ElementsAre(testing::StartsWith("/lost+found.1/#")));
}

TEST(CofferFeatures, AreThoseOfThePoolAtMost) {
  SimulatedMedium medium(kPoolBytesMin);
  ASSERT_TRUE(format_pool(medium, {.checksums = false}));
  const Offset word = features_at(root_coffer_of(kPoolBytesMin));
  medium.store(word, seal(static_cast<std::uint64_t>(Feature::kChecksums)));
  EXPECT_TRUE(fault::kFeatures.is(repair(medium).errors.at(0)));
  EXPECT_EQ(medium.load(word), seal(0));
}

void delete_everything(Volume& engine) {
  const Snapshot tree = read_tree(engine);
  const std::map<std::string, FileState, std::greater<>> deepest_first(tree.begin(), tree.end());
  for (const auto& [path, state] : deepest_first) {
    const std::string directory = path.substr(0, path.rfind('/'));
    if (path == "/" || (!directory.empty() && tree.at(directory).is_in_snapshot)) continue;
    const Ino parent = find_path(engine, directory).value();
    const std::string name = path.substr(directory.size() + 1);
    if (state.is_in_snapshot) {
      EXPECT_TRUE(delete_snapshot(engine, parent, name)) << path;
    } else {
      EXPECT_TRUE(S_ISDIR(state.mode) ? engine.rmdir(parent, name) : engine.unlink(parent, name))
          << path;
    }
  }
}

TEST(RepairedSharing, CanAllBeDeletedAndGivesBackEveryPage) {
  for (const DamageCase& damage_case : shared_damage_cases()) {
    SCOPED_TRACE(damage_case.name);
    const auto medium = damage_case.on(Sample::kShared);
    repair(*medium);
    delete_everything(*mount_sample(*medium));
    const FsckReport report = check(*medium);
    EXPECT_THAT(report.errors, IsEmpty());
    EXPECT_EQ(report.usage.used_bytes, kInodeBytes);
    EXPECT_EQ(report.reclaimable_bytes, 0U);
  }
}

}  // namespace
}  // namespace pmfuse
