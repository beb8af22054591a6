// Shared pages and damaged ones, as a program meets them through the kernel's page cache.

#include "boundary/fixture.h"
#include "support/flip_byte.h"
#include "support/random_clones.h"

namespace pmfuse {
namespace {

class Clones : public MappingTest {
 protected:
  static MountedPool small_pool() { return MountedPool(cache(), 16 * kMiB, TestPool::kFile); }

  // Makes "a", and its clone "b", whose path it returns.
  std::string make_clone(const MountedPool& mount) const {
    write_file(mount / "a", content_);
    copy_all(mount / "a", mount / "b");
    return mount / "b";
  }
  static void copy_all(const std::string& from, const std::string& to) {
    const off_t bytes = stat_of(from).st_size;
    ASSERT_EQ(copy_file_range(open_file(from, O_RDONLY).get(), nullptr,
                              open_file(to, O_WRONLY | O_CREAT).get(), nullptr, bytes, 0),
              bytes);
  }
  // The errno of the write, or of the fsync that follows it.
  static int error_of_write(const std::string& path, off_t offset, const std::string& data) {
    const Descriptor file = open_file(path, O_RDWR);
    const bool is_done = pwrite(file.get(), data.data(), data.size(), offset) == std::ssize(data) &&
                         fsync(file.get()) == 0;
    return is_done ? 0 : errno;
  }

  const std::string content_ = noise(1, 2 * kMiB);
};
PMFUSE_FOR_EACH_CACHE_MODE(Clones);

TEST_P(Clones, AgreeWithAModelAndGiveAllSpaceBack) {
  MountedPool mount = small_pool();
  const off_t empty = free_bytes(mount.path());
  RandomClones(mount.path(), 1, /*has_ficlone=*/false).run(600);
  mount.unmount();
  EXPECT_THAT(mount.fsck(), Succeeds());
  mount.mount();
  ASSERT_THAT(mount.shell("rm random*"), Succeeds());
  EXPECT_TRUE(eventually([&] { return free_bytes(mount.path()) == empty; }));
}

TEST_P(Clones, OnlyWhatIsStoredToIsCopied) {
  const MountedPool mount = small_pool();
  write_file(mount / "a", content_);
  const off_t before = free_bytes(mount.path());
  ASSERT_THAT(mount.shell("cp a b"), Succeeds());
  {
    const FileMapping file(mount / "b");
    EXPECT_TRUE(std::string_view(file.data(), file.size()) == content_);
    file.store(kMiB, "new");
  }
  EXPECT_EQ(read_at(open_file(mount / "b", O_RDONLY | O_DIRECT), kMiB, 3), "new");
  EXPECT_LE(before - free_bytes(mount.path()), 8 * kPage);
  EXPECT_TRUE(read_file(mount / "a") == content_);
}

TEST_P(Clones, AnOverwriteOnAFullQuotaChangesNothing) {
  const MountedPool mount = small_pool();
  ASSERT_THAT(mount.shell("pmfusectl coffer create --quota 4M d"), Succeeds());
  const std::string path = mount / "d/b";
  write_file(mount / "d/a", content_);
  copy_all(mount / "d/a", path);
  ASSERT_EQ(posix_fallocate(open_file(path, O_RDWR).get(), kMiB, kPage), 0);
  fill_up(mount / "d/filler");
  const Descriptor reader = open_file(path, O_RDWR);
  for (const auto& [offset, bytes] : {std::pair<off_t, off_t>(0, 2 * kPage), {3 * kPage + 5, 9}}) {
    EXPECT_EQ(error_of_write(path, offset, std::string(bytes, 'x')), EDQUOT);
    EXPECT_TRUE(
        eventually([&] { return read_at(reader, 0, 4 * kPage) == content_.substr(0, 4 * kPage); }));
  }
  EXPECT_EQ(error_of_write(path, kMiB, std::string(kPage, 'r')), 0);
  EXPECT_EQ(truncate(path.c_str(), 5000), 0);
  EXPECT_EQ(read_file(path), content_.substr(0, 5000));
  EXPECT_THAT(mount.shell("rm d/a d/b"), Succeeds());
}

// The writer just exits, so only a fault can tell it.
TEST_P(Clones, StoresPastTheFreeSpaceFaultAndNoneIsLost) {
  MountedPool mount = small_pool();
  const std::string path = make_clone(mount);
  write_file(mount / "room", std::string(kMiB / 2, 'r'));
  fill_up(mount / "filler");
  ASSERT_EQ(truncate((mount / "room").c_str(), 0), 0);
  EXPECT_TRUE(read_file(path) == content_);
  // Loads need no space, however many they are.
  EXPECT_EQ(status_of([&] {
              const FileMapping file(path);
              require(std::string_view(file.data(), file.size()) == content_, "load");
            }),
            0);
  EXPECT_EQ(status_of([&] {
              const FileMapping file(path);
              for (off_t at = 0; at < file.size(); at += kPage) file.store(at, "stored");
              _exit(0);
            }),
            kDiedOfSigbus);
  EXPECT_EQ(statistic(mount.path(), "lost_bytes"), 0);
  EXPECT_EQ(read_file(path).substr(kMiB / 4, 6), "stored");
  EXPECT_TRUE(read_file(mount / "a") == content_);
}

TEST_P(Clones, AFileThatIsClonedWhileMappedIsNoWayRound) {
  const MountedPool mount = small_pool();
  write_file(mount / "a", content_);
  const int status = status_of([&] {
    const FileMapping file(mount / "a");
    file.store(0, "kept");
    copy_all(mount / "a", mount / "b");
    fill_up(mount / "filler");
    file.store(kPage, "lost");
  });
  EXPECT_EQ(status, kDiedOfSigbus);
  EXPECT_TRUE(read_file(mount / "b") == "kept" + content_.substr(4));
}

TEST_P(Clones, AStoreWhoseSpaceOthersTakeIsReported) {
  for (const bool asks : {true, false}) {
    MountedPool mount = small_pool();
    const std::string path = make_clone(mount);
    fill_up(mount / "filler");
    const int status = status_of([&] {
      const Descriptor filler = open_file(mount / "filler", O_WRONLY);
      must(fallocate(filler.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 16 * kPage));
      const FileMapping file(path);
      file.store(0, "lost");
      must(fallocate(filler.get(), 0, 0, 16 * kPage));
      if (asks) require(msync(file.data(), kPage, MS_SYNC) != 0 && errno == ENOSPC, "msync");
    });
    EXPECT_EQ(status, asks ? 0 : kDiedOfSigbus);
    // The kernel may give the writer's error to the next reader too.
    EXPECT_TRUE(eventually([&] { return mount.shell("cmp a b").status == 0; }));
    EXPECT_EQ(statistic(mount.path(), "lost_bytes"), kPage);
    EXPECT_THAT(mount.log(), HasSubstr("lost data that the kernel had cached"));
    mount.kill(SIGTERM);
    EXPECT_THAT(mount.log(), Not(HasSubstr("everything is durable")));
  }
}

class BadChecksum : public Clones {};
PMFUSE_FOR_EACH_CACHE_MODE(BadChecksum);

TEST_P(BadChecksum, FailsOnePageUntilItIsOverwritten) {
  constexpr off_t kBad = 21 * kPage;
  MountedPool mount = small_pool();
  const std::string path = make_clone(mount);
  mount.unmount();
  flip_first_byte(mount.pool().path(), content_.substr(kBad + 100, 32));
  mount.mount();
  {
    const Descriptor file = open_file(path, O_RDONLY);
    std::string page(kPage, '?');
    for (off_t at = 0; at < 2 * kBad; at += kPage) {
      const ssize_t bytes = pread(file.get(), page.data(), kPage, at);
      ASSERT_EQ(bytes < 0 ? -errno : bytes, at == kBad ? -EIO : kPage) << at;
      ASSERT_TRUE(at == kBad || page == content_.substr(at, kPage)) << at;
    }
  }
  const auto load = [&](off_t at) {
    return status_of([&] { require(FileMapping(path).data()[at] == content_[at], "load"); });
  };
  EXPECT_EQ(load(kBad), kDiedOfSigbus);
  EXPECT_EQ(load(kBad - 1) + load(kBad + kPage), 0);
  EXPECT_THAT(mount.shell("cat b >/dev/null"), FailsWith(1, "Input/output error"));
  EXPECT_EQ(stat_of(path).st_size, std::ssize(content_));
  EXPECT_THAT(mount.log(), HasSubstr(fmt::format("bytes {}-{} of \"/b\"", kBad, kBad + kPage - 1)));

  EXPECT_EQ(error_of_write(path, kBad + 1, "part"), EIO);
  EXPECT_EQ(error_of_write(path, kBad, content_.substr(kBad, kPage)), 0);
  EXPECT_TRUE(read_file(path) == content_);
  EXPECT_THAT(mount.shell("cat a >/dev/null"), FailsWith(1, "Input/output error"));
}

}  // namespace
}  // namespace pmfuse
