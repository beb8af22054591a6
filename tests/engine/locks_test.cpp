#include "base/locks.h"

#include <future>
#include <list>
#include <mutex>
#include <shared_mutex>
#include <thread>

#include <gtest/gtest.h>

#include "core/fs/range_locks.h"

namespace pmfuse {
namespace {

// The threads yield while they hold a lock, so that the others have to sleep.
template <class Body>
void contend(const Body& body) {
  std::vector<std::jthread> threads;
  for (int index = 0; index < 6; ++index) {
    threads.emplace_back([&body, index] {
      for (int lap = 0; lap < 300; ++lap) body(index, lap);
    });
  }
}

void add_slowly(int& count) {
  const int seen = count;
  std::this_thread::yield();
  count = seen + 1;
}

TEST(Lock, WritersExcludeEveryone) {
  Lock lock;
  int count = 0;
  contend([&](int index, int lap) {
    if ((index + lap) % 2 == 0) {
      const std::scoped_lock guard(lock);
      add_slowly(count);
      return;
    }
    const std::shared_lock guard(lock);
    const int seen = count;
    std::this_thread::yield();
    EXPECT_EQ(count, seen);
  });
  EXPECT_EQ(count, 900);
  EXPECT_TRUE(lock.try_lock());
}

TEST(RangeLocks, OverlappingRangesExcludeEachOther) {
  RangeLocks locks;
  int count = 0;
  contend([&](int index, int /*lap*/) {
    const RangeLocks::Guard guard(locks, kInodeBytes, index * 30000ULL, 200000);
    add_slowly(count);
  });
  EXPECT_EQ(count, 1800);
}

TEST(RangeLocks, AGrantLastsUntilItIsRevoked) {
  RangeLocks locks;
  CachedInode file;
  file.offset = kInodeBytes;
  const auto granted = [&] { return RangeLocks::Guard(locks, file.offset, 0, 1).granted(); };
  EXPECT_EQ(granted(), nullptr);
  RangeLocks::Guard(locks, file.offset, 0, 1).grant(file);
  EXPECT_EQ(granted(), &file);
  for (Offset other = 2; other < 500; ++other) {
    EXPECT_EQ(RangeLocks::Guard(locks, other * kInodeBytes, 0, 1).granted(), nullptr);
  }
  locks.revoke(file);
  EXPECT_EQ(granted(), nullptr);
}

// One thread takes them all, so a wait would never end.
TEST(RangeLocks, SeparateRangesAndFilesNeverWait) {
  RangeLocks locks;
  std::list<RangeLocks::Guard> held;
  constexpr std::uint64_t kBytes = 999'999;
  for (std::uint64_t file = 1; file <= 20; ++file) {
    for (std::uint64_t part = 0; part < 20; ++part)
      EXPECT_EQ(held.emplace_back(locks, file * kInodeBytes, part * kBytes, kBytes).granted(),
                nullptr);
  }
}

TEST(RangeLocks, ARevocationWaitsForAnOverwriteWhoseGrantHasBeenDisplaced) {
  RangeLocks locks;
  std::array<CachedInode, 500> files;
  for (std::size_t i = 0; i < files.size(); ++i) files[i].offset = (i + 1) * kInodeBytes;
  RangeLocks::Guard(locks, files[0].offset, 0, 1).grant(files[0]);
  std::optional<RangeLocks::Guard> overwrite(std::in_place, locks, files[0].offset, 0, 1);
  ASSERT_EQ(overwrite->granted(), files.data());
  for (CachedInode& other : std::span(files).subspan(1))
    RangeLocks::Guard(locks, other.offset, 0, 1).grant(other);
  ASSERT_EQ(RangeLocks::Guard(locks, files[0].offset, 1, 1).granted(), nullptr);

  const auto revoked = std::async(std::launch::async, [&] { locks.revoke(files[0]); });
  EXPECT_EQ(revoked.wait_for(std::chrono::milliseconds(50)), std::future_status::timeout);
  overwrite.reset();
}

TEST(Signal, NoWakeUpIsLost) {
  Signal signal;
  std::atomic<int> turn = 0;
  contend([&](int index, int lap) {
    signal.wait_until([&] { return turn == lap * 6 + index; });
    ++turn;
    signal.notify_all();
  });
  EXPECT_EQ(turn, 1800);
}

}  // namespace
}  // namespace pmfuse
