// Where a program can tell pmfuse from ext4. docs/compatibility.md lists these.

#include <linux/fiemap.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/vfs.h>

#include <fmt/format.h>

#include "posix/subject.h"

namespace pmfuse {
namespace {

PMFUSE_POSIX_SUITE(Differences);

TEST_P(Differences, CallsThatOnlyExt4Has) {
  const int unsupported = on_ext4() ? 0 : EOPNOTSUPP;
  const Descriptor file = create("file");
  put(file, 0, zeros(4 * kPage));
  EXPECT_ERRNO(fallocate(file.get(), FALLOC_FL_COLLAPSE_RANGE, 0, kPage), unsupported);
  EXPECT_ERRNO(fallocate(file.get(), FALLOC_FL_INSERT_RANGE, 0, kPage), unsupported);
  fiemap extents = {.fm_length = kPage};
  EXPECT_ERRNO(ioctl(file.get(), FS_IOC_FIEMAP, &extents), unsupported);
}

TEST_P(Differences, CallsThatOnlyPmfuseAllows) {
  const Descriptor file = open_file("file", O_RDWR | O_CREAT | O_DIRECT);
  EXPECT_ERRNO(pwrite(file.get(), "odd", 3, 1), on_ext4() ? EINVAL : 0);
  int error = 0;
  for (int i = 0; i < 1000 && error == 0; ++i) {
    error = error_of(set_xattr("file", fmt::format("user.{}", i), "value"));
  }
  EXPECT_EQ(error, on_ext4() ? ENOSPC : 0);
}

TEST_P(Differences, WhatStatShows) {
  struct statfs about {};
  must(statfs(".", &about));
  EXPECT_EQ(about.f_type, on_ext4() ? 0xef53 : 0x65735546);
  EXPECT_EQ(pathconf(".", _PC_LINK_MAX), on_ext4() ? 65000 : 127);
  EXPECT_EQ(stat_of(mount_point()).st_ino, on_ext4() ? 2 : 1);
  must(mkdir("directory", 0755));
  for (int i = 0; i < 50; ++i) create(fmt::format("directory/{:0200}", i));
  EXPECT_EQ(size_of("directory") > kPage, on_ext4());
}

TEST_P(Differences, TheKernelDoesNotKnowThatAFileIsImmutable) {
  ASSERT_THAT(shell("touch file; chattr +i file"), Succeeds());
  EXPECT_ERRNO(access("file", W_OK), on_ext4() ? EPERM : 0);
}

TEST_P(Differences, AReadFromThePageCacheLeavesTheAccessTime) {
  write_file("file", "text");
  read_file("file");
  const timespec long_ago[] = {{1, 0}, {0, UTIME_OMIT}};
  must(utimensat(AT_FDCWD, "file", long_ago, 0));
  read_file("file");
  EXPECT_EQ(stat_of("file").st_atime != 1, on_ext4() || has_cache("none"));
}

}  // namespace
}  // namespace pmfuse
