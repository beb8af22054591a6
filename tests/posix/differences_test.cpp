// Where a program can tell pmfuse from ext4. docs/compatibility.md lists these.

#include <linux/fiemap.h>
#include <sys/ioctl.h>
#include <sys/vfs.h>

#include <fmt/core.h>

#include "posix/subject.h"

namespace pmfuse {
namespace {

PMFUSE_POSIX_SUITE(Differences);

// From <linux/fs.h>, which cannot be included beside <sys/mount.h> on every libc.
constexpr unsigned long kGetFlags = _IOR('f', 1, long);
constexpr unsigned long kFiemap = _IOWR('f', 11, fiemap);

TEST_P(Differences, CallsThatOnlyExt4Has) {
  const int unsupported = on_ext4() ? 0 : EOPNOTSUPP;
  const Descriptor file = create("file");
  put(file, 0, zeros(4 * kPage));
  EXPECT_ERRNO(fallocate(file.get(), FALLOC_FL_COLLAPSE_RANGE, 0, kPage), unsupported);
  EXPECT_ERRNO(fallocate(file.get(), FALLOC_FL_INSERT_RANGE, 0, kPage), unsupported);
  fiemap extents = {.fm_length = kPage};
  EXPECT_ERRNO(ioctl(file.get(), kFiemap, &extents), unsupported);
  long flags = 0;
  EXPECT_THAT(error_of(ioctl(file.get(), kGetFlags, &flags)),
              testing::AnyOf(unsupported, on_ext4() ? 0 : ENOTTY));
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

TEST_P(Differences, SeekingMissesMappedStoresUntilTheyAreSynced) {
  const Descriptor file = create("file");
  must(ftruncate(file.get(), kPage));
  void* page = mmap(nullptr, kPage, PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (page == MAP_FAILED && has_cache("none")) GTEST_SKIP() << "this needs Linux 6.6";
  ASSERT_NE(page, MAP_FAILED);
  *static_cast<char*>(page) = 'x';
  EXPECT_ERRNO(lseek(file.get(), 0, SEEK_DATA), on_ext4() || has_cache("writeback") ? 0 : ENXIO);
  must(msync(page, kPage, MS_SYNC));
  EXPECT_EQ(lseek(file.get(), 0, SEEK_DATA), 0);
  EXPECT_EQ(allocated_to("file"), kPage);
  munmap(page, kPage);
}

TEST_P(Differences, AReadFromThePageCacheLeavesTheAccessTime) {
  write_file("file", "text");
  read_file("file");
  const timespec long_ago[] = {{1, 0}, {0, UTIME_OMIT}};
  must(utimensat(AT_FDCWD, "file", long_ago, 0));
  read_file("file");
  EXPECT_EQ(stat_of("file").st_atime != 1, on_ext4() || has_cache("none") || in_direct_coffer());
}

}  // namespace
}  // namespace pmfuse
