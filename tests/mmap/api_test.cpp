// The C API's mappings, and what the daemon asks of whoever wants one.
#include <pmfuse/pmfuse.h>
#include <sys/stat.h>

#include <cstring>

#include "direct/mmap/protocol.h"
#include "mmap/fixture.h"
#include "support/needs.h"

namespace pmfuse::mmap_test {
namespace {

using testing::HasSubstr;

void use_mappings(pmfuse_fs* fs, const std::string& pool) {
  ASSERT_NE(fs, nullptr) << pmfuse_last_error();
  const std::string content = pattern(3 * kMiB);
  const int file = pmfuse_open(fs, "f", O_RDWR | O_CREAT, 0644);
  ASSERT_EQ(pmfuse_write(fs, file, content.data(), content.size()), std::ssize(content));
  EXPECT_MAP_FAILS(pmfuse_mmap(fs, nullptr, kPage, kReadWrite, kSync, file + 1, 0), EBADF);
  EXPECT_MAP_FAILS(pmfuse_mmap(fs, nullptr, kPage, kReadWrite, kSync, file, 1), EINVAL);
  EXPECT_MAP_FAILS(pmfuse_mmap(fs, nullptr, 1ULL << 40, kReadWrite, kSync, file, 0), EOPNOTSUPP);
  EXPECT_THAT(pmfuse_last_error(), HasSubstr("could never fit"));

  auto* const mapped =
      static_cast<char*>(pmfuse_mmap(fs, nullptr, 6 * kMiB, kReadWrite, kSync, file, 0));
  ASSERT_NE(mapped, MAP_FAILED) << pmfuse_last_error();
  EXPECT_EQ(mapped_file_at(mapped), pool);
  EXPECT_TRUE(std::string(mapped, content.size()) == content);
  ASSERT_EQ(pmfuse_write(fs, file, "more", 4), 4);
  EXPECT_EQ(std::string(mapped + content.size(), 4), "more");
  EXPECT_EQ(in_child([&] {
              mapped[0] = 'c';
              EXPECT_EQ(pmfuse_msync(mapped, kPage, MS_SYNC), 0);
              EXPECT_EQ(pmfuse_munmap(mapped, 6 * kMiB), 0);
            }),
            0);
  mapped[1] = 'p';
  EXPECT_EQ(pmfuse_fsync(fs, file), 0);
  std::string start(2, '\0');
  EXPECT_EQ(pmfuse_pread(fs, file, start.data(), 2, 0), 2);
  EXPECT_EQ(start, "cp");
  EXPECT_EQ(pmfuse_close(fs, file), 0);
  EXPECT_EQ(pmfuse_rename(fs, "f", "g", 0), 0);
  EXPECT_EQ(pmfuse_munmap(mapped, 6 * kMiB), 0);
  struct stat status {};
  ASSERT_EQ(pmfuse_stat(fs, "g", &status, 0), 0);
  EXPECT_EQ(status.st_blocks * 512, content.size() + kPage);
  EXPECT_EQ(pmfuse_release(fs), 0);
}

class MmapApi : public MountTest {};

TEST_F(MmapApi, MapsAFileOfAMount) {
  const MountedPool mount;
  use_mappings(pmfuse_attach(mount.path().c_str(), 0), mount.pool().path());
}

TEST_F(MmapApi, MapsAFileOfAPoolThatItHasToItself) {
  MountedPool mount;
  mount.unmount();
  use_mappings(pmfuse_open_pool(mount.pool().path().c_str(), 0), mount.pool().path());
  EXPECT_THAT(mount.fsck().output, HasSubstr(": clean"));
}

TEST_F(MmapApi, AMappingOutlivesItsPool) {
  MountedPool mount;
  write_file(mount / "f", "old");
  mount.unmount();
  pmfuse_fs* const fs = pmfuse_open_pool(mount.pool().path().c_str(), 0);
  void* const mapped =
      pmfuse_mmap(fs, nullptr, 3, kReadWrite, kSync, pmfuse_open(fs, "f", O_RDWR, 0), 0);
  ASSERT_NE(mapped, MAP_FAILED) << pmfuse_last_error();
  ASSERT_EQ(pmfuse_release(fs), 0);
  std::memcpy(mapped, "new", 3);
  EXPECT_EQ(pmfuse_msync(mapped, 3, MS_SYNC), 0);
  EXPECT_EQ(pmfuse_munmap(mapped, 3), 0);
  mount.mount();
  EXPECT_EQ(read_file(mount / "f"), "new");
}

TEST_F(MmapApi, LeavesToTheKernelWhatItCaches) {
  const MountedPool mount;
  write_file(mount / "f", "old");
  const int other = open((mount / "f").c_str(), O_RDONLY);
  pmfuse_fs* const fs = pmfuse_attach(mount.path().c_str(), 0);
  const int file = pmfuse_open(fs, "f", O_RDWR, 0);
  EXPECT_MAP_FAILS(pmfuse_mmap(fs, nullptr, 3, kReadWrite, kSync, file, 0), EOPNOTSUPP);
  void* const mapped = pmfuse_mmap(fs, nullptr, 3, kReadWrite, MAP_SHARED, file, 0);
  ASSERT_EQ(mapped_file_at(mapped), mount / "f");
  std::memcpy(mapped, "new", 3);
  EXPECT_EQ(read_at(other, 3, 0), "new");
  EXPECT_EQ(pmfuse_munmap(mapped, 3), 0);
  close(other);
  pmfuse_release(fs);
}

TEST_F(MmapApi, TheDaemonServesNobodyWithoutAProof) {
  const MountedPool mount;
  const int fd = new_file(mount / "f", "");
  ASSERT_EQ(ftruncate(fd, 4 * kMiB), 0);
  for (const auto kind : {MappingMessage::kMap, MappingMessage::kPieces}) {
    MappingMessage message{.kind = kind, .token = 1, .wish = {.range = {0, 4 * kMiB}}};
    ASSERT_EQ(ioctl(fd, kMappingIoctl, &message), 0);
    EXPECT_EQ(message.error, EOPNOTSUPP);
    EXPECT_EQ(message.piece_count, 0);
    EXPECT_FALSE(message.bypasses_cache);
  }
  EXPECT_EQ(allocated_bytes(fd), 0);
  close(fd);
}

}  // namespace
}  // namespace pmfuse::mmap_test
