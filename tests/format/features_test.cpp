// Turning a feature on. The crash checker's case maintenance/feature cuts the power on the way.
#include <sys/stat.h>

#include <cstring>

#include <gmock/gmock.h>

#include "format/superblock.h"
#include "fsck/run_fsck.h"
#include "fsck/sample_pool.h"

namespace pmfuse {
namespace {

class NewFeature : public testing::Test {
 protected:
  static constexpr Offset kBackup = backup_superblock_at(kPoolBytesMin);

  NewFeature() { EXPECT_TRUE(format_pool(medium_, {.checksums = false})); }
  PmSuperblock copy_at(Offset offset) const {
    PmSuperblock copy{};
    medium_.read(&copy, offset, sizeof copy);
    return copy;
  }

  SimulatedMedium medium_{kPoolBytesMin};
};

TEST_F(NewFeature, IsTurnedOnByItsFirstUseAndNoSooner) {
  const auto engine = mount_sample(medium_);
  const Ino file = put_file(*engine, kRootIno, "file", "text").value();
  EXPECT_TRUE(engine->set_flags(file, 0));
  EXPECT_EQ(engine->set_flags(file, PmAttributes::kNoDump | 1), refuse(EOPNOTSUPP));
  EXPECT_EQ(copy_at(0).incompatible_features | copy_at(0).sequence, 0U);

  EXPECT_TRUE(engine->set_flags(file, PmAttributes::kNoDump));
  EXPECT_TRUE(engine->set_flags(file, PmAttributes::kNoAtime));
  for (const Offset offset : {Offset{0}, kBackup}) {
    EXPECT_TRUE(copy_at(offset).has(Feature::kChattr));
    EXPECT_EQ(copy_at(offset).sequence, seal(1));
  }
}

TEST_F(NewFeature, ThatWasCutShortIsFinishedByARemount) {
  const PmSuperblock before = copy_at(0);
  ASSERT_TRUE(enable_feature(medium_, Feature::kChattr));
  medium_.copy(0, &before, sizeof before);
  const auto engine = mount_sample(medium_, /*read_only=*/true);
  MountOptions writable = engine->options();
  writable.read_only = false;
  ASSERT_TRUE(engine->remount(writable, [&]() -> Outcome<> {
    medium_.discard_private();
    return {};
  }));
  EXPECT_TRUE(copy_at(0).has(Feature::kChattr));
}

TEST_F(NewFeature, WaitsForADamagedSuperblockToBeRepaired) {
  medium_.zero(0, kLineBytes);
  EXPECT_EQ(mount_sample(medium_)->set_flags(kRootIno, PmAttributes::kNoDump), refuse(EUCLEAN));
  EXPECT_FALSE(copy_at(kBackup).has(Feature::kChattr));
  repair(medium_);
  EXPECT_TRUE(mount_sample(medium_)->set_flags(kRootIno, PmAttributes::kNoDump));
}

// The backup is then not in the medium's last page, and only the torn copy says where it is.
TEST_F(NewFeature, SurvivesATornSuperblockOnAMediumThatHasGrown) {
  const PmSuperblock before = copy_at(0);
  ASSERT_TRUE(enable_feature(medium_, Feature::kChattr));
  SimulatedMedium grown(2 * kPoolBytesMin);
  grown.copy(0, medium_.bytes_at(0), kPoolBytesMin);
  grown.store(offsetof(PmSuperblock, sequence), before.sequence);
  grown.store(offsetof(PmSuperblock, checksum), before.checksum);
  EXPECT_THAT(check(grown).errors, testing::IsEmpty());
  EXPECT_TRUE(mount_sample(grown)->superblock().has(Feature::kChattr));
  EXPECT_EQ(std::memcmp(grown.bytes_at(0), grown.bytes_at(kBackup), sizeof(PmSuperblock)), 0);
}

}  // namespace
}  // namespace pmfuse
