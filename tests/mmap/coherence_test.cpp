// There is one copy of a file, however it is reached.
#include <dlfcn.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <cstring>

#include "mmap/fixture.h"

namespace pmfuse::mmap_test {
namespace {

using testing::HasSubstr;

// One that the library does not see.
const auto raw_syscall = reinterpret_cast<long (*)(long, ...)>(
    dlsym(dlopen("libc.so.6", RTLD_LAZY | RTLD_NOLOAD), "syscall"));

constexpr const char* kMapWithPython =
    "/usr/bin/python3 -c 'import mmap; f = open(\"f\", \"r+b\"); print(mmap.mmap(f.fileno(), "
    "0)[:3])'";

MMAP_TEST(OnlyMapSyncIsDirectByDefault, kSyncOnly) {
  const int fd = new_file("f", "old");
  void* const plain = mmap(nullptr, 3, kReadWrite, MAP_SHARED, fd, 0);
  EXPECT_FALSE(is_direct(plain));
  std::memcpy(plain, "new", 3);
  EXPECT_MAP_FAILS(mmap(nullptr, 3, kReadWrite, kSync, fd, 0), EOPNOTSUPP);
  EXPECT_THAT(reason_not_mapped(), HasSubstr("mapped through the mount"));
  EXPECT_EQ(fcntl(fd, F_GETFL) & O_DIRECT, 0);
  ASSERT_EQ(munmap(plain, 3), 0);
  EXPECT_EQ(std::string(map(fd, 3, 0, kReadWrite, kSync), 3), "new");
  // From here on there is no other way, for an old descriptor or a new one.
  EXPECT_EQ(map(fd, 3)[0], 'n');
  EXPECT_EQ(map(open("f", O_RDWR), 3)[0], 'n');
}

MMAP_TEST(EveryReaderSeesAStoreAtOnce, kDax) {
  const int fd = new_file("f", pattern(3 * kPage));
  ASSERT_EQ(outside("cat f >/dev/null").status, 0);  // The kernel has cached it.
  const int second = open("f", O_RDONLY);
  ASSERT_EQ(fcntl(second, F_GETLEASE), F_UNLCK);  // Now a descriptor of the kernel's too.
  ASSERT_EQ(read_at(second, 1, 0), pattern(1));
  char* const mapped = map(fd, 3 * kPage);
  const int copy = dup(fd);
  const int later = open("f", O_RDONLY);
  ASSERT_EQ(fcntl(fd, F_SETFL, O_NONBLOCK), 0);
  for (const char letter : std::string("abc")) {
    const std::string wanted(1, letter);
    mapped[kPage] = letter;
    for (const int reader : {fd, second, copy, later}) EXPECT_EQ(read_at(reader, 1, kPage), wanted);
    EXPECT_EQ(outside("cp f backup; tail -c +4097 backup | head -c 1").output, wanted);
    int ends[2];
    off_t offset = kPage;
    char got = 0;
    ASSERT_TRUE(pipe(ends) == 0 && sendfile(ends[1], fd, &offset, 1) == 1 &&
                read(ends[0], &got, 1) == 1);
    EXPECT_EQ(got, letter);
    const auto* const snapshot =
        static_cast<char*>(mmap(nullptr, 3 * kPage, PROT_READ, MAP_PRIVATE, fd, 0));
    EXPECT_EQ(snapshot[kPage], letter);
  }
  mapped[kPage] = 'z';
  ASSERT_EQ(munmap(mapped, 3 * kPage), 0);
  close(later);
  EXPECT_EQ(outside("tail -c +4097 f | head -c 1").output, "z");
}

MMAP_TEST(TheMappingSeesEveryWriterAtOnce, kDax) {
  const int fd = new_file("f", pattern(kPage));
  const char* const mapped = map(fd, kPage, 0, PROT_READ);
  for (int i = 0; i < 100; ++i) {
    write_at(i % 2 == 0 ? fd : open("f", O_WRONLY), std::to_string(i % 10), 7);
    EXPECT_EQ(mapped[7], '0' + i % 10);
  }
  ASSERT_EQ(outside("printf mount | dd of=f conv=notrunc status=none").status, 0);
  EXPECT_EQ(std::string(mapped, 5), "mount");
}

MMAP_TEST(TheKernelCannotMapItUntilTheLastMappingHasGone, kDax) {
  const int fd = new_file("f", "old");
  char* const mapped = map(fd, 3);
  std::string_view("new").copy(mapped, 3);
  EXPECT_THAT(outside(kMapWithPython).output, HasSubstr("No such device"));
  ASSERT_EQ(munmap(mapped, 3), 0);
  EXPECT_EQ(outside(kMapWithPython).output, "b'new'\n");
}

MMAP_TEST(AnInheritedDescriptorGivesNoSecondCopy, kDax) {
  const int fd = new_file("f", "old");
  ASSERT_EQ(dup2(fd, 100), 100);
  std::memcpy(map(fd, 3), "new", 3);
  EXPECT_EQ(outside("cat <&100").output, "new");
  EXPECT_EQ(outside("/usr/bin/python3 -c 'import os; print(os.pread(100, 3, 0))'").output,
            "b'new'\n");
  EXPECT_EQ(outside("/usr/bin/python3 -c 'import mmap; print(mmap.mmap(100, 0)[0])'").status,
            128 + SIGBUS);
}

MMAP_TEST(AFileThatAnotherHasOpenIsLeftToTheKernel, kDax) {
  const int fd = new_file("f", "old");
  Child other({"/bin/sh", "-c", "exec 3<f; echo open; exec sleep 1000"},
              [] { unsetenv("LD_PRELOAD"); });
  ASSERT_TRUE(eventually([&] { return other.output() == "open\n"; }));
  EXPECT_MAP_FAILS(mmap(nullptr, 3, kReadWrite, kSync, fd, 0), EOPNOTSUPP);
  EXPECT_THAT(reason_not_mapped(), HasSubstr("another program that has it open"));
  void* const plain = mmap(nullptr, 3, kReadWrite, MAP_SHARED, fd, 0);
  ASSERT_NE(plain, MAP_FAILED);
  EXPECT_FALSE(is_direct(plain));
  EXPECT_EQ(fcntl(fd, F_GETFL) & O_DIRECT, 0);
}

MMAP_TEST(AFileThatAChildHasMappedIsLeftToTheKernel, kSyncOnly) {
  const int fd = new_file("f", "old");
  Child other([&] {
    std::memcpy(mmap(nullptr, 3, kReadWrite, MAP_SHARED, fd, 0), "new", 3);
    return pause();
  });
  ASSERT_TRUE(eventually([&] { return read_at(fd, 3, 0) == "new"; }));
  EXPECT_MAP_FAILS(mmap(nullptr, 3, kReadWrite, kSync, fd, 0), EOPNOTSUPP);
}

MMAP_TEST(AFailedAppendLosesNoEarlierOne, kDax) {
  const int fd = new_file("f", "start");
  map(fd, kPage);
  const int other = open("f", O_WRONLY | O_APPEND);
  std::size_t size = 5;
  const std::string piece = pattern(kMiB);
  for (ssize_t done = 0; (done = write(other, piece.data(), piece.size())) > 0;) size += done;
  EXPECT_EQ(errno, EDQUOT);
  EXPECT_EQ(lseek(fd, 0, SEEK_END), size);
  EXPECT_EQ(outside("stat --format %s f").output, std::to_string(size) + "\n");
}

// The kernel cuts a file back to the size that it knows when a write with O_DIRECT fails.
MMAP_TEST(TheKernelsOldSizeCutsNothingOff, kDax) {
  const int fd = new_file("f", "start");
  map(fd, kPage);
  const int other = open("f", O_WRONLY);
  const std::string more = pattern(5 * kPage);
  write_at(other, more, 5);
  void* const unreadable = mmap(nullptr, kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  const iovec piece{unreadable, 100};
  EXPECT_EQ(raw_syscall(SYS_pwritev, fd, &piece, 1, 2 * kPage, 0), -1);
  write_at(other, more, 5 + more.size());
  off_t from = 0;
  const int copy = new_file("copy", "");
  while (copy_file_range(fd, &from, copy, nullptr, kMiB, 0) > 0) {
  }
  EXPECT_TRUE(read_file("copy") == "start" + more + more);
}

MMAP_TEST(SendfileCatchesUpWithTheStores, kDax) {
  char* const mapped = map(new_file("f", "a"), 1);
  const int reader = open("f", O_RDONLY);
  int ends[2];
  ASSERT_EQ(pipe(ends), 0);
  for (const char letter : std::string("bcd")) {
    *mapped = letter;
    EXPECT_TRUE(eventually([&] {
      off_t offset = 0;
      char got = 0;
      return sendfile(ends[1], reader, &offset, 1) == 1 && read(ends[0], &got, 1) == 1 &&
             got == letter;
    }));
  }
}

MMAP_TEST(AFileThatAParentHasMappedIsLeftToTheKernel, kSyncOnly) {
  const int fd = new_file("f", "old");
  auto* const plain = static_cast<char*>(mmap(nullptr, 3, kReadWrite, MAP_SHARED, fd, 0));
  EXPECT_EQ(in_child([&] {
              munmap(plain, 3);
              EXPECT_MAP_FAILS(mmap(nullptr, 3, kReadWrite, kSync, open("f", O_RDWR), 0),
                               EOPNOTSUPP);
            }),
            0);
  EXPECT_EQ(plain[0], 'o');
}

MMAP_TEST(FlagsAreNeverPassedBy, kDax) {
  if (geteuid() != 0) return;  // Only root can set them.
  const int fd = new_file("f", "text");
  char* const mapped = map(fd, 4);
  EXPECT_THAT(outside("chattr +i f").output, HasSubstr("busy"));
  ASSERT_EQ(munmap(mapped, 4), 0);
  ASSERT_EQ(outside("chattr +i f").status, 0);
  EXPECT_MAP_FAILS(mmap(nullptr, 4, kReadWrite, kSync, fd, 0), EPERM);
  EXPECT_EQ(mprotect(map(fd, 4, 0, PROT_READ), 4, kReadWrite), -1);
}

class MmapRefusal : public MountTest {
 protected:
  // Tries MAP_SYNC and then MAP_SHARED.
  static Finished try_both(const MountedPool& mount, const std::function<void()>& prepare = {}) {
    return run_shell(R"(pmfusectl run --dax --stats -- /usr/bin/python3 -c '
import mmap
with open("f", "r+b") as file:
    try:
        mmap.mmap(file.fileno(), 0, flags=0x80003)
    except OSError as error:
        print(error.strerror)
    mmap.mmap(file.fileno(), 0)[:3] = b"new"
'; cat f)",
                     mount.path(), prepare);
  }
};

TEST_F(MmapRefusal, SaysWhyAMountHasNoDirectMappings) {
  for (const auto& [options, reason] : {std::pair("flush=msync", "needs msync"),
                                        {"nodirect", "nodirect"},
                                        {"cache=writeback", "cache=writeback"}}) {
    const MountedPool mount(options, 16 * kMiB, TestPool::kFile);
    write_file(mount / "f", "old");
    const Finished tried = try_both(mount);
    EXPECT_THAT(tried.output, testing::AllOf(HasSubstr("Operation not supported"),
                                             HasSubstr(reason), testing::EndsWith("new")));
  }
}

// From Linux 6.6 the kernel maps the opens of such a mount, and would make a second copy.
TEST_F(MmapRefusal, WithNoCacheOnlyOneOfTheTwoWaysMaps) {
  const MountedPool mount("cache=none", 16 * kMiB, TestPool::kFile);
  write_file(mount / "f", "old");
  const bool kernel_maps = mount.shell(kMapWithPython).status == 0;
  const Finished tried = try_both(mount);
  EXPECT_EQ(tried.output.find("cache=none") != std::string::npos, kernel_maps) << tried;
  EXPECT_EQ(read_file(mount / "f"), "new");
}

}  // namespace
}  // namespace pmfuse::mmap_test
