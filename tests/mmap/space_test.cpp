// What a mapping takes, and when it gives it back.
#include <csignal>
#include <cstring>
#include <sstream>

#include "mmap/fixture.h"
#include "support/needs.h"

namespace pmfuse::mmap_test {
namespace {

using testing::HasSubstr;

constexpr int kPunch = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;

int sparse_file(const std::string& name, std::uint64_t bytes) {
  const int fd = new_file(name, "");
  require(ftruncate(fd, bytes) == 0, "ftruncate");
  return fd;
}

MMAP_TEST(AFullQuotaFailsTheMmapAndNeverAStore, kDax) {
  const int fits = sparse_file("fits", 20 * kMiB);
  const int too_late = sparse_file("too late", 30 * kMiB);
  char* const mapped = map(fits, 20 * kMiB);
  const std::uint64_t before = free_bytes();
  for (const int flags : {kSync, int{MAP_SHARED}})
    EXPECT_MAP_FAILS(mmap(nullptr, 30 * kMiB, kReadWrite, flags, too_late, 0), EDQUOT);
  char* const start = map(too_late, kPage);
  EXPECT_MAP_FAILS(mremap(start, kPage, 30 * kMiB, MREMAP_MAYMOVE), EDQUOT);
  ASSERT_EQ(munmap(start, kPage), 0);
  EXPECT_EQ(free_bytes(), before);
  EXPECT_THAT(outside("cat /dev/zero >filler").output, HasSubstr("quota exceeded"));
  std::memset(mapped, 'm', 20 * kMiB);
  EXPECT_EQ(msync(mapped, 20 * kMiB, MS_SYNC), 0);
  EXPECT_TRUE(read_file("fits") == std::string(20 * kMiB, 'm'));
}

MMAP_TEST(WhatCouldNeverFitIsLeftToTheKernel, kDax) {
  const std::uint64_t before = free_bytes();
  const int huge = sparse_file("huge", 1ULL << 36);
  const int small = new_file("small", "text");
  for (const auto& [fd, bytes] :
       {std::pair(huge, 1UL << 36), {small, 1UL << 36}, {small, 40 * kMiB}}) {
    EXPECT_MAP_FAILS(mmap(nullptr, bytes, kReadWrite, kSync, fd, 0), EOPNOTSUPP);
    auto* const mapped = static_cast<char*>(mmap(nullptr, bytes, kReadWrite, MAP_SHARED, fd, 0));
    ASSERT_NE(mapped, MAP_FAILED);
    mapped[1] = '!';
    EXPECT_EQ(read_at(fd, 1, 1), "!");
    ASSERT_EQ(munmap(mapped, bytes), 0);
  }
  EXPECT_THAT(reason_not_mapped(), HasSubstr("could never fit"));
  EXPECT_LT(before - free_bytes(), kMiB);
}

MMAP_TEST(PagesThatHoldNothingGoBack, kDax) {
  const int fd = sparse_file("f", 10 * kMiB);
  const std::uint64_t before = free_bytes();
  char* const mapped = map(fd, 16 * kMiB);
  EXPECT_LT(free_bytes(), before - 15 * kMiB);
  mapped[5 * kMiB] = '!';
  ASSERT_EQ(munmap(mapped, 16 * kMiB), 0);
  EXPECT_EQ(allocated_bytes(fd), kPage);
  EXPECT_GE(free_bytes(), before - 3 * kPage);
  EXPECT_EQ(lseek(fd, 0, SEEK_DATA), 5 * kMiB);
  EXPECT_EQ(read_at(fd, 1, 5 * kMiB), "!");
}

MMAP_TEST(WhatFallocateHasReservedStays, kDax) {
  const int fd = sparse_file("f", kMiB);
  ASSERT_EQ(fallocate(fd, FALLOC_FL_KEEP_SIZE, kMiB / 2, 3 * kMiB), 0);
  char* const mapped = map(fd, 10 * kMiB);
  ASSERT_EQ(fallocate(fd, FALLOC_FL_KEEP_SIZE, 8 * kMiB, kMiB), 0);
  mapped[3 * kMiB] = '!';  // Past the end, where Linux would give SIGBUS.
  ASSERT_EQ(munmap(mapped, 10 * kMiB), 0);
  EXPECT_GE(allocated_bytes(fd), 4 * kMiB);
  EXPECT_LE(allocated_bytes(fd), 4 * kMiB + kMiB / 2);
  ASSERT_EQ(ftruncate(fd, 10 * kMiB), 0);
  EXPECT_TRUE(read_file("f") == std::string(10 * kMiB, '\0'));
}

MMAP_TEST(FreedPagesWaitForTheLastMapping, kDax) {
  for (const std::string way : {"truncate", "punch", "unlink"}) {
    const std::uint64_t before = free_bytes();
    const int fd = new_file(way, pattern(12 * kMiB));
    char* const first = map(fd, 12 * kMiB);
    char* const second = map(fd, 12 * kMiB);
    ASSERT_EQ(way == "truncate" ? ftruncate(fd, 0)
              : way == "punch"  ? fallocate(fd, kPunch, 0, 12 * kMiB)
                                : unlink(way.c_str()),
              0);
    close(fd);
    ASSERT_EQ(munmap(first, 12 * kMiB), 0);
    EXPECT_LT(free_bytes(), before - 11 * kMiB) << way;
    ASSERT_EQ(munmap(second, 12 * kMiB), 0);
    EXPECT_TRUE(eventually([&] { return free_bytes() > before - kMiB; })) << way;
  }
}

MMAP_TEST(AKilledProgramsPagesWaitOnlyForItsChild, kDax) {
  const std::uint64_t before = free_bytes();
  const int ready = new_file("ready", "");
  Child program([&] {
    char* const mapped = map(new_file("f", pattern(12 * kMiB)), 12 * kMiB);
    unlink("f");
    if (fork() == 0) {
      write_at(ready, "1", 0);
      while (read_at(ready, 1, 0) == "1") usleep(1000);
      write_at(ready, std::string(mapped, 12 * kMiB) == pattern(12 * kMiB) ? "3" : "4", 0);
      raise(SIGKILL);
    }
    return pause();
  });
  ASSERT_TRUE(eventually([&] { return read_at(ready, 1, 0) == "1"; }));
  program.signal(SIGKILL);
  program.wait();
  outside("head -c 100M /dev/urandom >filler; true");
  ASSERT_EQ(unlink("filler"), 0);
  write_at(ready, "2", 0);
  EXPECT_TRUE(eventually([&] { return read_at(ready, 1, 0) == "3"; }));
  EXPECT_TRUE(eventually([&] { return free_bytes() > before - kMiB; }));
}

// Every extent that the quota allows is partly used, and this process is a client.
MMAP_TEST(AnAgedCofferStillHasWholeExtents, kDax) {
  int count = 0;
  const std::string small = pattern(64 * kPage);
  for (; free_bytes() > kMiB; ++count) close(new_file(std::to_string(count), small));
  for (int i = 0; i < count; i += 2) ASSERT_EQ(unlink(std::to_string(i).c_str()), 0);
  const std::string content = pattern(12 * kMiB);
  const char* const mapped = map(new_file("f", content), content.size());
  EXPECT_TRUE(std::string(mapped, content.size()) == content);
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(mapped) % (2 * kMiB), 0);
  std::istringstream lines(read_file("/proc/self/maps"));
  std::size_t aligned_bytes = 0;
  for (std::string line; std::getline(lines, line);) {
    char* begin = nullptr;
    char* end = nullptr;
    std::size_t offset = 0;
    ASSERT_EQ(sscanf(line.c_str(), "%p-%p %*s %zx", &begin, &end, &offset), 3);  // NOLINT
    if (begin >= mapped && end <= mapped + content.size() && offset % (2 * kMiB) == 0)
      aligned_bytes += (end - begin) / (2 * kMiB) * (2 * kMiB);
  }
  EXPECT_EQ(aligned_bytes, content.size());
  for (int i = 1; i < count; i += 2) EXPECT_TRUE(read_file(std::to_string(i)) == small) << i;
}

MMAP_TEST(AClientGivesWholeExtentsBack, kDax) {
  const std::uint64_t before = free_bytes();
  for (int round = 0; round < 8; ++round) {
    const int fd = new_file("f", pattern(16 * kMiB, round));
    ASSERT_EQ(munmap(map(fd, 16 * kMiB), 16 * kMiB), 0);
    close(fd);
    const int again = open("f", O_RDWR);
    EXPECT_TRUE(read_at(again, 16 * kMiB, 0) == pattern(16 * kMiB, round));
    ASSERT_EQ(ftruncate(again, 5 * kMiB), 0);
    ASSERT_EQ(unlink("f"), 0);
    close(again);
    ASSERT_TRUE(eventually([&] { return free_bytes() > before - kMiB; }));
  }
}

}  // namespace
}  // namespace pmfuse::mmap_test
