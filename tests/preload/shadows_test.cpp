// Descriptors that are the kernel's, and whose I/O is direct all the same.

#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <cstring>

#include <gmock/gmock.h>

#include "base/descriptor.h"
#include "preload/fixture.h"

namespace pmfuse {
namespace {

using preload::CallKind;

long size_by_the_kernel(int fd) { return raw_syscall(SYS_lseek, fd, 0, SEEK_END); }

TEST_F(Preload, RedirectedOutputGoesDirect) {
  const MountedPool mount;
  // A new pool's first file has the same name and number, and is no sharer.
  const MountedPool other;
  const Descriptor namesake(open((other / "a").c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0644));
  ASSERT_TRUE(namesake);
  // A client that has waited long for a lease, as on a busy machine, makes thousands of calls
  // before it asks again. The job must outlast that.
  const Finished finished = mount.shell(R"(exec pmfusectl run --stats -- /usr/bin/python3 -c '
import os
for _ in range(100000): os.write(1, bytes(128))' >a)");
  EXPECT_THAT(finished.output, testing::ContainsRegex("^direct calls +[0-9]{4,}\n"));
  EXPECT_TRUE(read_file(mount / "a") == std::string(100000 * 128UL, 0));
}

// The shell keeps the descriptor, and writes after the program.
TEST_F(Preload, AKilledWriterLeavesNoHoleForTheNext) {
  const MountedPool mount;
  const std::string script = R"(
    exec 2>/dev/null
    for i in 1 2 3 4 5 6 7 8; do
      { yes | pmfusectl run --eager dd bs=4096 count=4000 &
        while kill -0 $! && test $(stat -c %b log) -lt 100; do :; done
        kill -KILL $! || :; wait; test -s log; echo end; } >log
      tr -d 'y\n' <log; rm log
    done)";
  EXPECT_EQ(mount.shell(script).output, "endendendendendendendend");
}

TEST_F(Preload, OutputThatAnotherProcessSharesIsLeftToTheKernel) {
  const MountedPool mount;
  const Finished finished = mount.shell(
      "exec >a; pmfusectl run --stats dd if=/dev/zero bs=4096 count=300 status=none; echo");
  EXPECT_THAT(finished.output, testing::Not(testing::HasSubstr("  write ")));
  EXPECT_TRUE(read_file(mount / "a") == std::string(300 * 4096UL, 0) + '\n');
}

PRELOAD_TEST(ADescriptorOnItsWayToAnotherProcessIsShared) {
  const int fd = open("file", O_WRONLY | O_CREAT, 0644);
  std::array<int, 2> ends{};
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends.data()), 0);
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof fd)> control{};
  const msghdr message{.msg_control = control.data(), .msg_controllen = control.size()};
  cmsghdr* const header = CMSG_FIRSTHDR(&message);
  header->cmsg_len = CMSG_LEN(sizeof fd);
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(header), &fd, sizeof fd);
  ASSERT_EQ(sendmsg(ends[0], &message, 0), 0);
  EXPECT_COUNT(CallKind::kWrite, 0, put(fd, "text"));
  const int copy = dup(fd);
  close(fd);
  EXPECT_COUNT(CallKind::kWrite, 0, put(copy, "text"));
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
