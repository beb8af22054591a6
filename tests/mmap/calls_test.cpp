// A direct mapping behaves like any other.
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <csignal>
#include <cstring>
#include <thread>

#include "mmap/fixture.h"

namespace pmfuse::mmap_test {
namespace {

constexpr int kSegfault = 128 + SIGSEGV;

char* reserve(std::size_t bytes) {
  const std::size_t unit = 2 * kMiB;
  char* const area = static_cast<char*>(
      mmap(nullptr, bytes + unit, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  return area + (unit - reinterpret_cast<std::uintptr_t>(area) % unit) % unit;
}

void touch(char* address) { *static_cast<volatile char*>(address) = 'x'; }

MMAP_TEST(ShowsAFileOfAnySize, kLikeLinux) {
  for (const std::size_t size : {1UL, 100UL, kPage, 5000UL, 2 * kMiB, 2 * kMiB + 1, 5 * kMiB}) {
    const std::string content = pattern(size, size);
    const int fd = new_file("f" + std::to_string(size), content);
    char* const mapped = map(fd, size);
    const std::size_t rest = (kPage - size % kPage) % kPage;
    EXPECT_TRUE(std::string(mapped, size + rest) == content + std::string(rest, '\0')) << size;
    mapped[size - 1] = '!';
    EXPECT_EQ(read_at(fd, 10, size - 1), "!");
    ASSERT_EQ(munmap(mapped, size), 0);
    EXPECT_TRUE(read_at(fd, size + 1, 0) == content.substr(0, size - 1) + "!") << size;
    close(fd);
  }
}

MMAP_TEST(ShowsZerosForHolesReservedPagesAndOldBytes, kLikeLinux) {
  close(new_file("junk", pattern(30 * kMiB)));
  ASSERT_EQ(unlink("junk"), 0);
  const int fd = new_file("f", pattern(3 * kMiB));
  ASSERT_EQ(ftruncate(fd, 100), 0);
  ASSERT_EQ(posix_fallocate(fd, 3 * kMiB, kMiB), 0);
  write_at(fd, pattern(3000), 6 * kMiB);
  ASSERT_EQ(ftruncate(fd, 6 * kMiB + 10), 0);
  std::string wanted = pattern(100);
  wanted.resize(6 * kMiB);
  wanted += pattern(10);
  wanted.resize(6 * kMiB + kPage);
  EXPECT_TRUE(std::string(map(fd, wanted.size()), wanted.size()) == wanted);
}

MMAP_TEST(StartsAtAnyOffset, kLikeLinux) {
  const std::string content = pattern(7 * kMiB);
  const int fd = new_file("f", content);
  const char* const whole = map(fd, kPage, 3 * kPage);
  for (const std::size_t offset : {kPage, 2 * kMiB - kPage, 2 * kMiB, 3 * kMiB + kPage}) {
    for (const std::size_t bytes : {kPage, 3 * kMiB}) {
      char* const mapped = map(fd, bytes, offset);
      EXPECT_TRUE(std::string(mapped, bytes) == content.substr(offset, bytes)) << offset;
      EXPECT_EQ(munmap(mapped, bytes), 0);
      EXPECT_EQ(mapped_file_at(mapped), "nothing");
    }
  }
  write_at(fd, "still the same page", 3 * kPage);
  EXPECT_EQ(std::string(whole, 19), "still the same page");
}

MMAP_TEST(RefusesWhatLinuxRefuses, kLikeLinux) {
  const int fd = new_file("f", pattern(kPage));
  const int reading = open("f", O_RDONLY);
  const int writing = open("f", O_WRONLY);
  EXPECT_MAP_FAILS(mmap(nullptr, 0, PROT_READ, MAP_SHARED, fd, 0), EINVAL);
  EXPECT_MAP_FAILS(mmap(nullptr, kPage, PROT_READ, MAP_SHARED, fd, 100), EINVAL);
  EXPECT_MAP_FAILS(mmap(nullptr, kPage, kReadWrite, MAP_SHARED, reading, 0), EACCES);
  EXPECT_MAP_FAILS(mmap(nullptr, kPage, PROT_READ, MAP_SHARED, writing, 0), EACCES);
  EXPECT_MAP_FAILS(mmap(nullptr, kPage, PROT_READ, MAP_SHARED, open("f", O_PATH), 0), EBADF);
  EXPECT_MAP_FAILS(mmap(nullptr, kPage, PROT_READ, MAP_SHARED, open(".", O_RDONLY), 0), ENODEV);
  char* const mapped = map(fd, kPage);
  EXPECT_EQ(munmap(mapped + 1, kPage), -1);
  EXPECT_EQ(msync(mapped + 1, kPage, MS_SYNC), -1);
  EXPECT_EQ(msync(mapped, kPage, MS_SYNC | MS_ASYNC), -1);
  for (const int flags : {MS_SYNC, MS_ASYNC, MS_INVALIDATE, MS_SYNC | MS_INVALIDATE})
    EXPECT_EQ(msync(mapped, 10, flags), 0) << flags;
}

MMAP_TEST(GoesAtAFixedAddress, kLikeLinux) {
  const std::size_t unit = granule();
  const std::string one = pattern(3 * unit, 1);
  const std::string two = pattern(unit, 2);
  const int first = new_file("one", one);
  const int second = new_file("two", two);
  char* const area = reserve(5 * unit);
  ASSERT_EQ(map(first, 3 * unit, 0, kReadWrite, MAP_SHARED | MAP_FIXED, area + unit), area + unit);
  EXPECT_MAP_FAILS(mmap(area + unit, unit, PROT_READ, MAP_SHARED | MAP_FIXED_NOREPLACE, second, 0),
                   EEXIST);
  map(second, unit, 0, kReadWrite, MAP_SHARED | MAP_FIXED, area + 2 * unit);
  EXPECT_TRUE(std::string(area + unit, 3 * unit) ==
              one.substr(0, unit) + two + one.substr(2 * unit));
  EXPECT_EQ(in_child([&] { touch(area + 4 * unit); }), kSegfault);

  // Anonymous memory takes a direct mapping's place, and is then the kernel's to grow.
  const int anonymous = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
  ASSERT_EQ(mmap(area + 2 * unit, unit, kReadWrite, anonymous, -1, 0), area + 2 * unit);
  const char* const grown =
      static_cast<char*>(mremap(area + 2 * unit, unit, 2 * unit, MREMAP_MAYMOVE));
  ASSERT_NE(grown, MAP_FAILED);
  EXPECT_TRUE(std::string(grown, 2 * unit) == std::string(2 * unit, '\0'));
  EXPECT_TRUE(read_at(second, unit, 0) == two);
}

MMAP_TEST(CanBeUnmappedInPieces, kLikeLinux) {
  const std::string content = pattern(6 * kMiB);
  const int fd = new_file("f", content);
  char* const mapped = map(fd, content.size());
  close(fd);
  ASSERT_EQ(unlink("f"), 0);
  ASSERT_EQ(munmap(mapped, kPage), 0);
  ASSERT_EQ(munmap(mapped + kMiB, 4 * kMiB), 0);
  EXPECT_EQ(in_child([&] { touch(mapped + 3 * kMiB); }), kSegfault);
  // Nobody else gets the pages that are left.
  close(new_file("other", pattern(30 * kMiB, 2)));
  EXPECT_TRUE(std::string(mapped + kPage, kMiB - kPage) == content.substr(kPage, kMiB - kPage));
  EXPECT_TRUE(std::string(mapped + 5 * kMiB, kMiB) == content.substr(5 * kMiB));
  ASSERT_EQ(munmap(mapped + kPage, kMiB - kPage), 0);
  ASSERT_EQ(munmap(mapped + 5 * kMiB, kMiB), 0);
  EXPECT_EQ(mapped_file_at(mapped + kPage), "nothing");
  EXPECT_EQ(mapped_file_at(mapped + 5 * kMiB), "nothing");
}

MMAP_TEST(GrowsShrinksAndMoves, kLikeLinux) {
  const std::string content = pattern(9 * kMiB);
  const int fd = new_file("f", content);
  close(new_file("neighbour", pattern(4 * kMiB, 2)));
  char* mapped = map(fd, 2 * kPage, kPage);
  close(fd);
  std::size_t bytes = 2 * kPage;
  for (const std::size_t next : {5 * kPage, 3 * kMiB, kMiB, 8 * kMiB, kPage}) {
    mapped = static_cast<char*>(mremap(mapped, std::exchange(bytes, next), next, MREMAP_MAYMOVE));
    ASSERT_NE(mapped, MAP_FAILED) << next << ": " << strerror(errno);
    EXPECT_TRUE(std::string(mapped, bytes) == content.substr(kPage, bytes)) << next;
  }
  // In place, where it has just shrunk; and not where something is in the way.
  ASSERT_EQ(mremap(mapped, kPage, 4 * kMiB, 0), mapped);
  EXPECT_TRUE(std::string(mapped, 4 * kMiB) == content.substr(kPage, 4 * kMiB));
  EXPECT_MAP_FAILS(mremap(mapped, kPage, 2 * kPage, 0), ENOMEM);

  char* const target = reserve(8 * kMiB) + kPage;
  ASSERT_EQ(munmap(target - kPage, 8 * kMiB), 0);
  ASSERT_EQ(syscall(SYS_mremap, mapped, 4 * kMiB, 5 * kMiB, MREMAP_MAYMOVE | MREMAP_FIXED, target),
            reinterpret_cast<long>(target));
  target[5 * kMiB - 1] = '!';
  EXPECT_EQ(read_file("f").substr(5 * kMiB + kPage - 2, 2),
            content.substr(5 * kMiB + kPage - 2, 1) + "!");
}

MMAP_TEST(AReadOnlyMappingCannotWrite, kLikeLinux) {
  close(new_file("f", pattern(kPage)));
  char* const mapped = map(open("f", O_RDONLY), kPage, 0, PROT_READ);
  EXPECT_EQ(in_child([&] { touch(mapped); }), kSegfault);
  EXPECT_EQ(mprotect(mapped, kPage, kReadWrite), -1);
  EXPECT_EQ(errno, EACCES);
  EXPECT_EQ(read_file("f"), pattern(kPage));
}

MMAP_TEST(ChangesItsProtection, kLikeLinux) {
  const std::size_t unit = granule();
  const int fd = new_file("f", pattern(2 * unit + 100));
  char* const mapped = map(fd, 2 * unit + 100, 0, PROT_READ);
  close(fd);
  ASSERT_EQ(mprotect(mapped + unit, unit + 100, kReadWrite), 0);
  touch(mapped + 2 * unit);
  EXPECT_EQ(in_child([&] { touch(mapped + unit - 1); }), kSegfault);
  ASSERT_EQ(mprotect(mapped, 2 * unit + 100, PROT_NONE), 0);
  EXPECT_EQ(msync(mapped, 2 * unit + 100, MS_SYNC), 0);
  EXPECT_EQ(in_child([&] { touch(mapped + unit); }), kSegfault);
  EXPECT_EQ(read_file("f")[2 * unit], 'x');
}

MMAP_TEST(IsSharedWithAChildAndKeepsItsFlock, kLikeLinux) {
  const int fd = new_file("f", pattern(kPage));
  ASSERT_EQ(flock(fd, LOCK_EX), 0);
  char* const mapped = map(fd, kPage);
  close(fd);
  EXPECT_NE(outside("flock --nonblock f true").status, 0);
  EXPECT_EQ(in_child([&] {
              mapped[0] = 'c';
              EXPECT_EQ(munmap(mapped, kPage), 0);
            }),
            0);
  EXPECT_EQ(mapped[0], 'c');
  mapped[1] = 'p';
  EXPECT_EQ(read_file("f").substr(0, 2), "cp");
  ASSERT_EQ(munmap(mapped, kPage), 0);
  EXPECT_EQ(outside("flock --nonblock f true").status, 0);
}

MMAP_TEST(AChildCanDoWithoutIt, kLikeLinux) {
  char* const mapped = map(new_file("f", pattern(kPage)), kPage);
  ASSERT_EQ(madvise(mapped, kPage, MADV_DONTFORK), 0);
  EXPECT_EQ(in_child([&] {
              const int flags = MAP_PRIVATE | MAP_ANONYMOUS;
              ASSERT_EQ(mmap(mapped, kPage, kReadWrite, flags, -1, 0), mapped);
              const void* const grown = mremap(mapped, kPage, 2 * kPage, MREMAP_MAYMOVE);
              EXPECT_EQ(*static_cast<const char*>(grown), '\0');
            }),
            0);
}

MMAP_TEST(KeepsTheLocksOfItsProcess, kLikeLinux) {
  const int fd = new_file("f", pattern(kPage));
  ASSERT_EQ(lockf(fd, F_LOCK, 0), 0);
  ASSERT_EQ(munmap(map(fd, kPage), kPage), 0);
  map(fd, kPage);
  EXPECT_EQ(in_child([&] { EXPECT_EQ(lockf(fd, F_TEST, 0), -1); }), 0);
}

MMAP_TEST(SeveralProcessesCountInOneFile, kLikeLinux) {
  close(new_file("f", std::string(kPage, '\0')));
  constexpr int kProcesses = 4;
  std::vector<std::unique_ptr<Child>> children(kProcesses);
  for (auto& child : children) {
    child = std::make_unique<Child>([] {
      auto* const count = reinterpret_cast<std::atomic<int>*>(map(open("f", O_RDWR), kPage));
      for (int i = 0; i < 1000; ++i) ++*count;
      return 0;
    });
    // One that has opened the file, and has yet to map it, would make the others wait.
    ASSERT_TRUE(eventually([] { return read_file("f") != std::string(kPage, '\0'); }));
    static const char* const kept = map(open("f", O_RDWR), kPage);
    std::ignore = kept;
  }
  for (auto& child : children) EXPECT_EQ(child->wait().status, 0) << child->output();
  EXPECT_EQ(*reinterpret_cast<const int*>(read_file("f").data()), kProcesses * 1000);
}

MMAP_TEST(ThreadsMapAndUnmapSideBySide, kLikeLinux) {
  const int fd = new_file("f", std::string(4 * kPage, '\0'));
  std::vector<std::jthread> threads;
  for (int number = 0; number < 4; ++number) {
    threads.emplace_back([=] {
      for (int round = 1; round <= 20; ++round) {
        char* const mapped = map(fd, kPage, number * kPage);
        EXPECT_EQ(++mapped[0], round);
        EXPECT_EQ(munmap(mapped, kPage), 0);
      }
    });
  }
}

MMAP_TEST(ShowsWhatTheFileGrowsBy, kLikeLinux) {
  const int fd = new_file("f", "start");
  char* const mapped = map(fd, 8 * kMiB);
  const std::string more = pattern(3 * kMiB);
  write_at(fd, more, 5);
  ASSERT_EQ(outside("printf outside >> f").status, 0);
  EXPECT_TRUE(std::string(mapped, more.size() + 12) == "start" + more + "outside");
  ASSERT_EQ(ftruncate(fd, 7 * kMiB), 0);
  mapped[7 * kMiB - 1] = '!';
  EXPECT_EQ(read_at(fd, 10, 7 * kMiB - 2), std::string("\0!", 2));
}

MMAP_TEST(ShowsZerosAfterTruncatingOrPunching, kLikeLinux) {
  const std::size_t size = 6 * kMiB;
  const int fd = new_file("f", pattern(size));
  char* const mapped = map(fd, size);
  ASSERT_EQ(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 10, 3 * kMiB), 0);
  ASSERT_EQ(outside("truncate --size 4000000 f").status, 0);
  EXPECT_EQ(mapped[4000000], '\0');
  close(new_file("other", pattern(30 * kMiB, 2)));
  ASSERT_EQ(ftruncate(fd, size), 0);
  std::string wanted = pattern(4000000).replace(10, 3 * kMiB, 3 * kMiB, '\0');
  wanted.resize(size);
  EXPECT_TRUE(std::string(mapped, size) == wanted);
  std::memset(mapped, 'm', size);
  EXPECT_TRUE(read_file("f") == std::string(size, 'm'));
  EXPECT_TRUE(read_file("other") == pattern(30 * kMiB, 2));
}

MMAP_TEST(AStoreChangesTheTimeButNotOneThatIsSetLater, kDax) {
  const int fd = new_file("f", "text");
  const auto modified = [&] {
    struct stat status {};
    fstat(fd, &status);
    return status.st_mtime;
  };
  const timespec long_ago[] = {{1000, 0}, {1000, 0}};
  ASSERT_EQ(futimens(fd, long_ago), 0);
  ASSERT_EQ(munmap(map(fd, 4, 0, PROT_READ), 4), 0);
  EXPECT_EQ(modified(), 1000);
  char* const mapped = map(fd, 4);
  touch(mapped);
  EXPECT_GT(modified(), 1000);
  ASSERT_EQ(futimens(fd, long_ago), 0);
  ASSERT_EQ(munmap(mapped, 4), 0);
  EXPECT_EQ(modified(), 1000);
}

MMAP_TEST(NeverActsOnThePoolsOwnFile, kDax) {
  char* const mapped = map(new_file("f", pattern(2 * kMiB)), 2 * kMiB);
  EXPECT_EQ(madvise(mapped, 2 * kMiB, MADV_REMOVE), -1);
  EXPECT_EQ(remap_file_pages(mapped, kPage, 0, 0, 0), -1);
  EXPECT_TRUE(std::string(mapped, 2 * kMiB) == pattern(2 * kMiB));
}

}  // namespace
}  // namespace pmfuse::mmap_test
