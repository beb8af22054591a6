// Direct mappings of files that share pages, or have checksums.

#include "mmap/fixture.h"
#include "support/flip_byte.h"
#include "support/random_clones.h"

namespace pmfuse::mmap_test {
namespace {

int clone_of(int original, const std::string& name) {
  const int clone = new_file(name, "");
  require(ioctl(clone, FICLONE, original) == 0, "FICLONE");
  return clone;
}

MMAP_TEST(AMappedCloneHasPagesOfItsOwn, kDax) {
  const std::string content = pattern(kMiB);
  const int original = new_file("original", content);
  const int clone = clone_of(original, "clone");
  const std::uint64_t before = free_bytes();
  void* const cached = mmap(nullptr, kMiB, PROT_READ, MAP_SHARED, clone, 0);
  ASSERT_NE(cached, MAP_FAILED);
  EXPECT_FALSE(is_direct(cached));
  EXPECT_EQ(free_bytes(), before);
  munmap(cached, kMiB);

  char* const mapped = map(clone, kMiB, 0, PROT_READ, kSync);
  ASSERT_EQ(mprotect(mapped, kMiB, kReadWrite), 0);
  mapped[0] = 0;
  const int later = clone_of(clone, "later");
  mapped[kPage] = 0;
  EXPECT_TRUE(read_at(original, kMiB, 0) == content);
  EXPECT_TRUE(read_at(later, kMiB, 0) == '\0' + content.substr(1));
  EXPECT_TRUE(read_at(clone, kMiB, 0) == std::string(mapped, kMiB));
}

MMAP_TEST(AMappingOfACloneNeedsRoomForAllOfIt, kDax) {
  const int original = new_file("original", pattern(26 * kMiB));
  const int clone = clone_of(original, "clone");
  const std::uint64_t before = free_bytes();
  EXPECT_MAP_FAILS(mmap(nullptr, kPage, kReadWrite, kSync, clone, 0), EDQUOT);
  EXPECT_EQ(free_bytes(), before);
  ASSERT_EQ(ftruncate(original, 0), 0);
  map(clone, kPage);
}

MMAP_TEST(MappedClonesAgreeWithAModel, kDax) {
  RandomClones(".", 3, /*has_ficlone=*/true).run(400);
}

TEST_F(Mmap, WhatWasStoredIsCheckedAfterwardsAndDamageIsNotMapped) {
  MountedPool mount("", 16 * kMiB, TestPool::kFile);
  const auto with_mapping = [&](const std::string& statement) {
    return mount.shell(
        "pmfusectl run --dax --stats -- /usr/bin/python3 -c \"import mmap; "
        "f = open('file', 'r+b'); m = mmap.mmap(f.fileno(), 0); " +
        statement + "\"");
  };
  ASSERT_EQ(mount.shell("truncate -s 12288 file").status, 0);
  const Finished stored = with_mapping("m[5000:5016] = b'stored in a hole'");
  ASSERT_EQ(stored.status, 0) << stored;
  ASSERT_THAT(stored.output, testing::Not(testing::HasSubstr("not mapped directly")));
  mount.unmount();
  flip_first_byte(mount.pool().path(), "stored in a hole");
  mount.mount();
  const Finished refused = with_mapping("m[0] = 1");
  EXPECT_EQ(refused.status, 0) << refused;
  EXPECT_THAT(refused.output, testing::HasSubstr("the range has bad pages"));
  EXPECT_THAT(mount.shell("cat file >/dev/null").output, testing::HasSubstr("Input/output error"));
}

}  // namespace
}  // namespace pmfuse::mmap_test
