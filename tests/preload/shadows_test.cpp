// Descriptors that are the kernel's, and whose I/O is direct all the same.

#include <sys/ioctl.h>
#include <sys/syscall.h>

#include <gmock/gmock.h>

#include "preload/fixture.h"

namespace pmfuse {
namespace {

using preload::CallKind;

long size_by_the_kernel(int fd) { return raw_syscall(SYS_lseek, fd, 0, SEEK_END); }

TEST_F(Preload, RedirectedOutputGoesDirect) {
  const MountedPool mount;
  const Finished finished =
      mount.shell("pmfusectl run --stats dd if=/dev/zero bs=4096 count=3000 status=none >a");
  EXPECT_THAT(finished.output, testing::ContainsRegex("^direct calls +[0-9]{4}\n"));
  EXPECT_TRUE(read_file(mount / "a") == std::string(3000 * 4096UL, 0));
}

PRELOAD_TEST(AParentAndItsChildWriteAtOneOffset) {
  const int fd = open("file", O_WRONLY | O_CREAT, 0644);
  put(fd, "a");
  for (int round = 0; round < 3; ++round) {
    EXPECT_EQ(in_child([&] { return write(fd, "b", 1) == 1 && write(fd, "c", 1) == 1 ? 0 : 1; }),
              0);
    put(fd, "d");
  }
  EXPECT_EQ(lseek(fd, 0, SEEK_CUR), 10);
  EXPECT_EQ(content_of("file"), "abcdbcdbcd");
}

PRELOAD_TEST(TheKernelLearnsThatALeasedFileHasGrown) {
  const int fd = new_file("file", "one");
  ASSERT_EQ(lockf(fd, F_TLOCK, 0), 0);  // From here on the descriptor is the kernel's.
  EXPECT_COUNT(CallKind::kWrite, 1, put(fd, " two"));
  EXPECT_EQ(size_by_the_kernel(fd), 7);
  put(fd, " three");
  lseek(fd, 1, SEEK_SET);
  int ahead = 0;
  ASSERT_EQ(ioctl(fd, FIONREAD, &ahead), 0);
  EXPECT_EQ(ahead, 12);
  EXPECT_EQ(pwrite(fd, "?", 1, 13), 1);
  ASSERT_EQ(fcntl(fd, F_SETFL, O_APPEND), 0);
  lseek(fd, 0, SEEK_SET);
  EXPECT_EQ(raw_syscall(SYS_write, fd, reinterpret_cast<long>("!"), 1), 1);
  EXPECT_EQ(content_of("file"), "one two three?!");
}

}  // namespace
}  // namespace pmfuse
