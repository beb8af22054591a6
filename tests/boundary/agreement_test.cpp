// The kernel and the daemon must see the same file after a call that fails part-way, and after a
// direct client has been at it.

#include "boundary/fixture.h"

namespace pmfuse {
namespace {

class FailedCalls : public InEachCacheMode<MountTest> {
 protected:
  // What programs see now must be what the pool holds.
  static void expect_same_after_remount(MountedPool& mount, const std::string& name) {
    const struct stat before = stat_of(mount / name);
    const std::string content = read_file(mount / name);
    mount.remount();
    EXPECT_EQ(stat_of(mount / name).st_size, before.st_size);
    EXPECT_EQ(stat_of(mount / name).st_blocks, before.st_blocks);
    EXPECT_TRUE(read_file(mount / name) == content);
  }
};
PMFUSE_FOR_EACH_CACHE_MODE(FailedCalls);

TEST_P(FailedCalls, AnAllocationChangesNeitherSizeNorContent) {
  for (const int mode : {0, FALLOC_FL_ZERO_RANGE, FALLOC_FL_ZERO_RANGE | FALLOC_FL_KEEP_SIZE}) {
    MountedPool mount(cache(), 16 * kMiB, TestPool::kFile);
    {
      const Descriptor log = open_file(mount / "log", O_RDWR | O_CREAT | O_APPEND);
      must(write(log.get(), "one\n", 4));
      ASSERT_EQ(read_at(log, 0, 9), "one\n");
      EXPECT_EQ(fallocate(log.get(), mode, 0, 1024 * kMiB), -1);
      EXPECT_EQ(errno, ENOSPC);
      must(write(log.get(), "two\n", 4));
    }
    expect_same_after_remount(mount, "log");
    EXPECT_EQ(read_file(mount / "log"), "one\ntwo\n");
  }
}

TEST_P(FailedCalls, AWriteThatWasRefusedCannotBeReadBack) {
  if (GetParam() == "writeback") GTEST_SKIP() << "a writeback cache refuses no write";
  MountedPool mount(cache(), 16 * kMiB, TestPool::kFile);
  const std::string path = make_sparse(mount / "file", kMiB);
  fill_up(mount / "filler");
  const std::string data = noise(1, 3 * kPage);
  const std::pair<off_t, std::size_t> writes[] = {{0, kPage}, {10, 20}, {100, 3 * kPage}};
  for (const bool is_cached : {false, true}) {
    for (const auto& [offset, bytes] : writes) {
      if (is_cached) read_file(path);
      const Descriptor writer = open_file(path, O_WRONLY);
      const Descriptor reader = open_file(path, O_RDONLY);
      EXPECT_EQ(pwrite(writer.get(), data.data(), bytes, offset), -1);
      EXPECT_EQ(without_zeros(read_at(reader, offset, bytes)), "") << offset << " " << is_cached;
    }
  }
}

TEST_P(FailedCalls, AShortWriteOrCopyLeavesWhatItReported) {
  const std::string data = noise(1, 10 * kMiB);
  for (const std::string how : {"write", "direct", "copy"}) {
    if (GetParam() == "writeback" && how != "copy") continue;
    MountedPool mount(cache(), 16 * kMiB, TestPool::kFile);
    write_file(mount / "source", "?" + data);
    {
      const Descriptor file =
          open_file(mount / "file", O_WRONLY | O_CREAT | (how == "direct" ? O_DIRECT : 0));
      const Descriptor source = open_file(mount / "source", O_RDONLY);
      must(lseek(source.get(), 1, SEEK_SET));  // So that the copy cannot share pages.
      const auto attempt = [&] {
        return how == "copy"
                   ? copy_file_range(source.get(), nullptr, file.get(), nullptr, 9 * kMiB, 0)
                   : write(file.get(), data.data(), data.size());
      };
      const ssize_t written = attempt();
      ASSERT_GT(written, 0) << how;
      EXPECT_EQ(attempt(), -1) << how;
      EXPECT_EQ(errno, ENOSPC) << how;
      EXPECT_TRUE(read_file(mount / "file") == data.substr(0, written)) << how;
    }
    expect_same_after_remount(mount, "file");
  }
}

// The file is open through the mount while a program under `pmfusectl run` extends it.
class BesideAClient : public MappingTest {
 protected:
  void SetUp() override {
    MappingTest::SetUp();
    if (IsSkipped()) return;
    mount_.emplace(cache(), 32 * kMiB, TestPool::kFile);
    ASSERT_THAT(mount_->shell("pmfusectl coffer create --direct --quota 8M d"), Succeeds());
  }

  Descriptor open_and_let_client_extend(int flags) {
    std::ignore = unlink(path().c_str());
    write_file(path(), "head");
    Descriptor file = open_file(path(), flags);
    // A sanitizer refuses dd's aligned_alloc unless bs is whole pages.
    EXPECT_THAT(mount_->shell("head -c 9000 /dev/zero | tr '\\0' x | pmfusectl run --eager -- "
                              "dd of=d/file bs=4096 oflag=append conv=notrunc,fsync status=none"),
                Succeeds());
    return file;
  }

  std::string path() const { return *mount_ / "d/file"; }

  std::optional<MountedPool> mount_;
};
INSTANTIATE_TEST_SUITE_P(Cache, BesideAClient, testing::Values("writethrough", "none"),
                         [](const auto& mode) { return mode.param; });

TEST_P(BesideAClient, MappingsAndCopiesSeeTheNewSize) {
  for (const int flags : {O_RDWR, O_RDWR | O_DIRECT, O_RDWR | O_DIRECT | O_APPEND}) {
    const Descriptor file = open_and_let_client_extend(flags);
    off_t at = 4;
    const Descriptor copy = open_file(path() + ".copy", O_WRONLY | O_CREAT);
    EXPECT_EQ(copy_file_range(file.get(), &at, copy.get(), nullptr, 9000, 0), 9000);
    if ((flags & O_APPEND) != 0) continue;
    auto* const bytes =
        static_cast<char*>(mmap(nullptr, 9004, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0));
    ASSERT_NE(bytes, MAP_FAILED);
    EXPECT_EQ(bytes[8000], 'x');
    bytes[2000] = 'Y';
    munmap(bytes, 9004);
    EXPECT_EQ(read_at(open_file(path(), O_RDONLY | O_DIRECT), 2000, 1), "Y");
  }
}

TEST_P(BesideAClient, AFailedWriteTakesNothingAway) {
  const std::string data = noise(1, kMiB);
  for (const int flags : {O_RDWR | O_DIRECT, O_WRONLY | O_DIRECT | O_APPEND, O_WRONLY | O_APPEND}) {
    const Descriptor file = open_and_let_client_extend(flags);
    fill_up(path() + ".filler");
    while (pwrite(file.get(), data.data(), data.size(), kMiB) > 0) {
    }
    EXPECT_EQ(errno, EDQUOT);
    EXPECT_TRUE(read_file(path()).starts_with("head" + std::string(9000, 'x')));
    must(unlink((path() + ".filler").c_str()));
  }
}

}  // namespace
}  // namespace pmfuse
