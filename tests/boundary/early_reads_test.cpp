// Files that the daemon puts into the page cache as they are opened.

#include <future>
#include <thread>

#include "boundary/fixture.h"
#include "format/superblock.h"
#include "fuse/open_files.h"
#include "media/simulated/simulated_medium.h"
#include "support/flip_byte.h"
#include "support/kernel_version.h"

namespace pmfuse {
namespace {

class EarlyReads : public MountTest {
 protected:
  static constexpr int kFiles = 60;

  static std::string content_of(int number) { return noise(number, 1 + 1999 * number); }

  static std::string write_small(const MountedPool& mount, int number) {
    std::string path = mount / std::to_string(number);
    write_file(path, content_of(number));
    return path;
  }

  // After this the daemon takes the calling thread for one that reads whatever it opens.
  static void read_many(const MountedPool& mount) {
    for (int number = 0; number < 10; ++number) read_file(write_small(mount, number));
  }

  static std::uint64_t reads(const MountedPool& mount) {
    return statistic(mount.path(), "requests.read");
  }
  // A RELEASE comes some time after its close.
  static void await_releases(const MountedPool& mount) {
    ask_daemon(mount.path(), {kSettleCommand}).value();
  }
};

TEST_F(EarlyReads, AThreadThatReadsFileAfterFileSoonSendsNoRead) {
  MountedPool mount;
  for (int number = 0; number < kFiles; ++number) write_small(mount, number);
  for (const bool is_just_written : {true, false}) {
    if (!is_just_written) mount.remount();
    await_releases(mount);
    for (int number = 0; number < kFiles; ++number)
      EXPECT_TRUE(read_file(mount / std::to_string(number)) == content_of(number)) << number;
    EXPECT_EQ(reads(mount) < kFiles / 3U, is_linux_at_least("6.12")) << is_just_written;
  }
}

TEST_F(EarlyReads, OnlyThoseWhoReadChangeAccessTimes) {
  const MountedPool mount;
  const auto make_old = [&](int number) {
    std::string path = write_small(mount, number);
    const std::array<timespec, 2> times = {{{5}, {7}}};
    must(utimensat(AT_FDCWD, path.c_str(), times.data(), 0));
    await_releases(mount);
    return path;
  };
  for (int number = 20; number < kFiles; ++number) {
    const std::string path = make_old(number);
    open_file(path, O_RDONLY);
    await_releases(mount);
    EXPECT_EQ(stat_of(path).st_atime, 5);
  }

  read_many(mount);
  const std::string plain = make_old(11);
  const std::string spared = make_old(12);
  const std::uint64_t before = reads(mount);
  read_file(plain);
  read_at(open_file(spared, O_RDONLY | O_NOATIME), 0, 1);
  await_releases(mount);
  EXPECT_EQ(reads(mount) == before, is_linux_at_least("6.12"));
  EXPECT_GT(stat_of(plain).st_atime, 5);
  EXPECT_EQ(stat_of(spared).st_atime, 5);
}

TEST_F(EarlyReads, SpareStoresThroughAMapping) {
  const MountedPool mount;
  read_many(mount);
  const std::string path = write_small(mount, 11);
  const Descriptor writer = open_file(path, O_WRONLY);
  const FileMapping mapping(path);
  mapping.store(0, "stored");
  must(pwrite(writer.get(), "x", 1, 3 * kPage));  // The file counts as not cached again.
  EXPECT_EQ(read_at(open_file(path, O_RDONLY), 0, 6), "stored");
}

TEST_F(EarlyReads, ADamagedPageStillGivesEio) {
  MountedPool mount({}, 16 * kMiB, TestPool::kFile);
  const std::string path = write_small(mount, 11);
  mount.unmount();
  flip_first_byte(mount.pool().path(), content_of(11).substr(2 * kPage + 100, 32));
  mount.mount();
  read_many(mount);
  const Descriptor file = open_file(path, O_RDONLY);
  char byte = 0;
  EXPECT_EQ(pread(file.get(), &byte, 1, 2 * kPage) < 0 ? errno : 0, EIO);
  EXPECT_EQ(read_at(file, 0, kPage), content_of(11).substr(0, kPage));
}

TEST_F(EarlyReads, AHoleThatWasReadAheadTakesNoStoreOnAFullPool) {
  const MountedPool mount({}, 16 * kMiB, TestPool::kFile);
  read_many(mount);
  const std::string path = make_sparse(mount / "sparse", 16 * kPage);
  await_releases(mount);
  read_file(path);
  fill_up(mount / "filler");
  EXPECT_EQ(status_of([&] {
              const FileMapping file(path);
              for (off_t at = 0; at < file.size(); at += kPage) file.store(at, "x");
            }),
            kDiedOfSigbus);
  EXPECT_EQ(statistic(mount.path(), "lost_bytes"), 0);
}

// Through a mount the store is over too soon for another open to come between.
TEST(OnlyOpen, HoldsOtherOpensOfThatFileBack) {
  SimulatedMedium medium(kPoolBytesMin);
  ASSERT_TRUE(format_pool(medium, {}));
  const Pool pool(medium, find_superblock(medium).value().superblock);
  const MountBlock block = MountBlock::create(kPoolBytesMin).value();
  OpenFiles files(pool, &block);
  const auto open = [&](Ino ino) {
    fuse_file_info file{};
    files.open(ino, file, gettid());
  };
  constexpr Ino kFile = 1000;
  open(kFile);
  ASSERT_TRUE(files.try_hold_others_back(kFile));
  open(kFile + 1);
  std::future<void> second = std::async(std::launch::async, open, kFile);
  EXPECT_EQ(second.wait_for(std::chrono::milliseconds(50)), std::future_status::timeout);
  files.let_others_in(kFile);
  second.get();
  EXPECT_FALSE(files.try_hold_others_back(kFile));
}

// A stale store would show as an old byte, or bring an old size back.
TEST_F(EarlyReads, NeverUndoAWriteOrATruncate) {
  const MountedPool mount;
  const std::string path = mount / "contested";
  write_file(path, "");
  const std::jthread reader([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      read_many(mount);
      for (int again = 0; again < 100; ++again) read_at(open_file(path, O_RDONLY), 0, 1);
    }
  });
  for (int round = 0; round < 300; ++round) {
    const std::string content = noise(round, 30 * kPage + round);
    for (const std::string& version : {noise(~round, content.size()), content}) {
      must(pwrite(open_file(path, O_WRONLY).get(), version.data(), version.size(), 0));
      ASSERT_TRUE(read_at(open_file(path, O_RDWR), 0, version.size()) == version) << round;
    }
    const off_t size = 2 * kPage + round;
    must(truncate(path.c_str(), size));
    ASSERT_EQ(stat_of(path).st_size, size);
    ASSERT_TRUE(read_at(open_file(path, O_RDWR), 0, content.size()) == content.substr(0, size))
        << round;
  }
}

}  // namespace
}  // namespace pmfuse
