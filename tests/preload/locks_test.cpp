// File locks are the kernel's, I/O stays direct under them, and no conversion releases one.

#include <sys/file.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "preload/fixture.h"

namespace pmfuse {
namespace {

using preload::CallKind;

// Asks the kernel, without a fork, and without a close that would release the lock.
bool is_locked(const char* name, off_t start = 0, off_t bytes = 0) {
  const long fd =
      raw_syscall(SYS_openat, AT_FDCWD, reinterpret_cast<long>(name), O_RDONLY | O_DIRECT);
  struct flock range = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = start, .l_len = bytes};
  EXPECT_EQ(raw_syscall(SYS_fcntl, fd, F_OFD_GETLK, reinterpret_cast<long>(&range)), 0);
  return range.l_type != F_UNLCK;
}

void* map_shared(int fd) {
  void* const bytes = mmap(nullptr, 4, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  EXPECT_NE(bytes, MAP_FAILED) << strerror(errno);
  return bytes;
}

PRELOAD_TEST(IoStaysDirectUnderALock) {
  const int fd = new_file("file", "0123456789");
  lseek(fd, 4, SEEK_SET);
  ASSERT_EQ(lockf(fd, F_TLOCK, 2), 0);
  EXPECT_COUNT(CallKind::kWrite, 1, put(fd, "xx"));
  EXPECT_COUNT(CallKind::kRead, 1, EXPECT_EQ(get(fd), "6789"));
  EXPECT_FALSE(is_locked("file", 0, 4));
  EXPECT_TRUE(is_locked("file", 4, 1));
  EXPECT_FALSE(is_locked("file", 6, 0));
  EXPECT_EQ(
      in_child([&] { return lseek(fd, 5, SEEK_SET) == 5 && lockf(fd, F_TEST, 1) == -1 ? 0 : 1; }),
      0);
}

PRELOAD_TEST(NoConversionReleasesALock) {
  const int earlier = new_file("file", "text");
  const int locked = open("file", O_RDWR);
  ASSERT_EQ(lockf(locked, F_TLOCK, 0), 0);
  const int later = open("file", O_RDWR | O_APPEND);
  EXPECT_EQ(later, locked + 1);
  put(later, " and more");
  for (const int fd : {earlier, later, locked}) {
    EXPECT_STREQ(static_cast<char*>(map_shared(fd)), "text and more");
    EXPECT_TRUE(is_locked("file"));
  }
  EXPECT_EQ(get(earlier), " and more");
  lseek(later, 0, SEEK_SET);
  put(later, "!");
  EXPECT_EQ(get(locked), "text and more!");
}

PRELOAD_TEST(ALockThroughATrueDescriptorIsKeptToo) {
  const int direct = new_file("file", "text");
  const int converted = open("file", O_RDWR);
  map_shared(converted);
  ASSERT_EQ(lockf(converted, F_TLOCK, 0), 0);
  map_shared(direct);
  map_shared(open("file", O_RDWR));
  EXPECT_TRUE(is_locked("file"));
}

PRELOAD_TEST(ALockIsKeptOnANumberThatHasLockedAnotherFile) {
  const int first = new_file("first", "text");
  ASSERT_EQ(lockf(first, F_TLOCK, 0) | lockf(first, F_TLOCK, 0), 0);
  const int other = new_file("second", "text");
  close(first);
  ASSERT_EQ(open("second", O_RDWR), first);
  munmap(map_shared(first), 4);
  ASSERT_EQ(lockf(first, F_TLOCK, 0), 0);
  munmap(map_shared(other), 4);
  EXPECT_TRUE(is_locked("second"));
}

PRELOAD_TEST(ClosingAnyDescriptorReleasesPosixLocks) {
  const int other = new_file("file");
  const int locked = open("file", O_RDWR);
  ASSERT_EQ(lockf(locked, F_TLOCK, 0), 0);
  close(other);
  EXPECT_FALSE(is_locked("file"));
  ASSERT_EQ(lockf(locked, F_TLOCK, 0), 0);
  close(open("file", O_RDONLY));
  EXPECT_FALSE(is_locked("file"));
}

PRELOAD_TEST(AFlockBelongsToTheDescription) {
  const int fd = new_file("file");
  const int copy = dup(fd);
  const int rival = open("file", O_RDONLY);
  ASSERT_EQ(flock(fd, LOCK_EX), 0);
  put(fd, "text");
  close(fd);
  EXPECT_REFUSED(flock(rival, LOCK_SH | LOCK_NB), EWOULDBLOCK);
  EXPECT_EQ(in_child([] { return 0; }), 0);
  EXPECT_REFUSED(flock(rival, LOCK_SH | LOCK_NB), EWOULDBLOCK);
  close(copy);
  EXPECT_EQ(flock(rival, LOCK_SH | LOCK_NB), 0);
  EXPECT_EQ(flock(open(".", O_RDONLY), LOCK_EX), 0);
}

// The new program opens the file again and converts that descriptor, without knowing of the lock.
PRELOAD_TEST(ALockOutlivesAnExec) {
  EXPECT_EQ(
      0, in_child([] {
        if (lockf(new_file("file", "text"), F_TLOCK, 0) != 0) return 2;
        return execlp(
            "python3", "python3", "-ISc",
            "import os\n"
            "os.stat(f'/dev/fd/{os.open(\"file\", os.O_RDWR)}')\n"
            "if os.fork() == 0: os.lockf(os.open('file', os.O_RDWR), os.F_TLOCK, 0); os._exit(0)\n"
            "os._exit(os.wait()[1] == 0)",
            nullptr);
      }));
}

}  // namespace
}  // namespace pmfuse
