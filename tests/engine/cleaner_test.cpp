// The cleaner: what it gives back, and that nobody else can tell.
#include <fcntl.h>

#include <future>
#include <random>

#include "engine/ageing_fixture.h"
#include "volume/cleaner/cleaner_thread.h"
#include "volume/cleaner/relocate.h"
#include "volume/coffer_table.h"

namespace pmfuse {
namespace {

using namespace std::chrono_literals;

class CleanerTest : public AgeingTest {
 protected:
  template <class Condition>
  static bool comes_true(const Condition& condition) {
    for (int tries = 0; tries < 10'000; ++tries) {
      if (condition()) return true;
      std::this_thread::sleep_for(2ms);
    }
    return false;
  }
};

TEST_F(CleanerTest, CompactingPacksTheDataAndChangesNoAttribute) {
  for (const bool sync : {false, true}) {
    start({.sync = sync, .cpus = 1, .atime = AtimeMode::kNever}, 32 * kMiB, TestPool::kFile);
    const std::vector<Ino> files = leave_holes(kRootIno, 32 * 12, 4);
    const Stat before = must(engine->get_attributes(files[5]));
    const std::uint64_t free_before = free_pages();
    std::this_thread::sleep_for(10ms);  // For the clock to tick.

    const Compaction done = compact();
    const Occupancy after = occupancy();
    EXPECT_EQ(after.extents, after.live_pages / 511 + 1);
    EXPECT_EQ(done.returned_extents, 14 - after.extents);
    EXPECT_LE(done.moved_pages, files.size() * 16);
    EXPECT_EQ(done.busy_extents, 0);
    EXPECT_EQ(engine->statistics().moved_pages, done.moved_pages);
    EXPECT_EQ(free_pages(), free_before);
    EXPECT_EQ(compact().moved_pages, 0);

    remount({.atime = AtimeMode::kNever});
    expect_intact(files);
    const Stat now = must(engine->get_attributes(files[5]));
    EXPECT_EQ(std::tie(now.access_time, now.modify_time, now.change_time, now.sectors),
              std::tie(before.access_time, before.modify_time, before.change_time, before.sectors));
  }
}

TEST_F(CleanerTest, EveryKindOfPageMoves) {
  const Ino directory = mkdir(kRootIno, "directory");
  const Ino file = create(directory, "file");
  const Ino orphan = must(engine->create_unnamed(directory, 0600)).ino;
  const Ino link = must(engine->symlink(directory, "link", pattern(3000))).ino;
  // Pages whose indexes the map cannot tell apart, from each other or from an xattr's.
  constexpr std::uint64_t kWrap = kPageBytes << kOwnerIndexBits;
  constexpr std::array kOffsets = {5 * kWrap, kWrap, kWrap - 16 * kPageBytes,
                                   9 * kWrap - kPageBytes};
  for (const std::uint64_t at : kOffsets) write(file, at, pattern(5000, at / 4099));
  must(engine->allocate(file, 0, kMiB, 40'000));
  write(orphan, 0, pattern(20'000));
  for (const Ino ino : {directory, file})
    must(engine->set_xattr(ino, "user.big", pattern(9000, ino)));

  EXPECT_GE(compact().moved_pages, 1 + 8 + 10 + 5 + 2 * 3);
  EXPECT_EQ(occupancy().extents, 1);
  fill(create(kRootIno, "over the old pages"));
  EXPECT_EQ(content(orphan), pattern(20'000));
  remount();
  EXPECT_EQ(must(engine->read_link(link)), pattern(3000));
  for (const std::uint64_t at : kOffsets) EXPECT_EQ(read(file, at, 5000), pattern(5000, at / 4099));
  EXPECT_EQ(read(file, kMiB, 40'000), std::string(40'000, '\0'));
  EXPECT_EQ(must(engine->seek(file, 0, SEEK_DATA)), kOffsets[2]);
  for (const Ino ino : {directory, file})
    EXPECT_EQ(must(engine->get_xattr(ino, "user.big")), pattern(9000, ino));
}

TEST_F(CleanerTest, AMapThatLagsBehindMovesOnlyWhatIsStillThere) {
  remount(kByHand);
  const Ino shrunk = make_file(kRootIno, "shrunk");
  const Ino deleted = make_file(kRootIno, "deleted");
  const std::uint32_t extent = *extents_of(shrunk).begin();
  must(engine->sync());
  Coffer& coffer = engine->coffer();
  ASSERT_EQ(coffer.fs().space->isolate_victim(VictimPolicy::kGreedy, {}), extent);
  truncate(shrunk, 5000);
  remove(kRootIno, "deleted", deleted);

  {
    Call call = must(coffer.begin_call());
    EXPECT_EQ(move_pages(call, extent).moved_pages, 2);
  }
  truncate(shrunk, 8000);
  EXPECT_EQ(content(shrunk), pattern(5000, shrunk) + std::string(3000, '\0'));
  kill_and_remount();
  EXPECT_TRUE(is_intact(shrunk));
  EXPECT_TRUE(is_intact(deleted));
}

TEST_F(CleanerTest, AWriterWithNowhereElseToGoTakesTheVictim) {
  leave_holes(kRootIno, SIZE_MAX, 2);
  must(engine->sync());
  ASSERT_TRUE(engine->coffer().fs().space->isolate_victim(VictimPolicy::kGreedy, {}));
  fill(create(kRootIno, "rest"));
  EXPECT_LE(free_pages(), 1);
}

TEST_F(CleanerTest, ALockedFileIsLeftForLater) {
  const Ino file = make_file(kRootIno, "file");
  must(engine->read_in_place(file, 0, 1, [&](std::span<const iovec>) {
    const Compaction done = std::async(std::launch::async, [&] { return compact(); }).get();
    EXPECT_EQ(done.busy_extents, 1);
    EXPECT_EQ(done.returned_extents, 0);
  }));
  EXPECT_EQ(compact().returned_extents, 1);
  remount({.read_only = true});
  EXPECT_EQ(error_of(engine->admin().compact(engine->coffer_of(kRootIno))), EROFS);
}

TEST_F(CleanerTest, ASecondCofferUsesWhatTheFirstHasFreed) {
  for (const bool after_crash : {false, true}) {
    start({.persist_interval = 1h}, 32 * kMiB, TestPool::kFile);
    const std::vector<Ino> files = leave_holes(kRootIno, SIZE_MAX, 3);
    if (after_crash) {
      must(engine->sync());
      kill_and_remount();
    }
    const Ino box = make_coffer("box");
    const Ino file = create(box, "file");
    EXPECT_GT(fill(file), 17 * kMiB);
    EXPECT_LT(occupancy().free_pages, 511);
    expect_intact(files);

    // And back again. Extents that are wholly free count as free for both.
    const std::uint64_t moved_pages = engine->statistics().moved_pages;
    truncate(file, 0);
    must(engine->sync());
    const Space space = must(engine->space());
    EXPECT_GT(space.available_pages, 15 * kMiB / kPageBytes);
    EXPECT_GE(fill(create(kRootIno, "again")) / kPageBytes, space.available_pages);
    EXPECT_EQ(engine->statistics().moved_pages, moved_pages);
    remount();
  }
}

TEST_F(CleanerTest, AQuotaCanBeLoweredToWhatTheDataNeeds) {
  const Ino box = make_coffer("box");
  const std::vector<Ino> files = leave_holes(box, 32 * 8, 4);
  const CofferId id = engine->coffer_of(box);
  must(engine->admin().set_coffer(id, {.quota_bytes = 3 * kExtentBytes}));
  EXPECT_EQ(error_of(engine->admin().set_coffer(id, {.quota_bytes = 2 * kExtentBytes})), EDQUOT);
  expect_intact(files);
}

// Freezing the coffer would wait for the read that is going on.
TEST_F(CleanerTest, AQuotaOutOfReachIsRefusedWithNothingMovedAndNobodyHeld) {
  const Ino data = make_coffer("data");
  leave_holes(data, 32 * 8, 2);
  const Ino names = make_coffer("names");
  for (int i = 0; i < 5000; ++i) engine->forget(create(names, std::to_string(i)));
  for (int i = 1; i < 4999; ++i) must(engine->unlink(names, std::to_string(i)));
  make_file(names, "movable");

  for (const auto& [box, extents] : {std::pair(data, 4U), {names, 1U}}) {
    const CofferSettings settings{.quota_bytes = extents * kExtentBytes};
    const CofferId id = engine->coffer_of(box);
    std::future<Result<>> set;
    must(engine->read_in_place(create(box, "being read"), 0, 1, [&](std::span<const iovec>) {
      set =
          std::async(std::launch::async, [&] { return engine->admin().set_coffer(id, settings); });
      EXPECT_EQ(set.wait_for(20s), std::future_status::ready);
    }));
    EXPECT_EQ(error_of(set.get()), EDQUOT);
    EXPECT_EQ(must(engine->statistics(id)).moved_pages, 0);
    EXPECT_EQ(must(engine->admin().describe_coffer(id)).settings.quota_bytes, 0);
    must(engine->admin().set_coffer(id, {.quota_bytes = settings.quota_bytes + kExtentBytes}));
  }
}

TEST_F(CleanerTest, AQuotaWithinReachIsMetWhileTheCofferServes) {
  const Ino box = make_coffer("box");
  const std::vector<Ino> files = leave_holes(box, 32 * 10, 4);
  const CofferId id = engine->coffer_of(box);
  std::future<Result<>> set;
  must(engine->read_in_place(create(box, "being read"), 0, 1, [&](std::span<const iovec>) {
    set = std::async(std::launch::async, [&] {
      return engine->admin().set_coffer(id, {.quota_bytes = 3 * kExtentBytes});
    });
    EXPECT_TRUE(comes_true([&] { return engine->coffers().extents.balance_of(id).owned == 3; }));
  }));
  must(set.get());
  expect_intact(files);
}

TEST_F(CleanerTest, AQuotaIsMetBesideAWriterAndAfterACrash) {
  const Ino box = make_coffer("box");
  const std::vector<Ino> files = leave_holes(box, 32 * 8, 4);
  write(must(engine->create_unnamed(box, 0600)).ino, 0, pattern(8 * kMiB));  // To be leaked.
  must(engine->sync());
  kill_and_remount();
  const Ino busy = create(box, "busy");
  std::atomic<bool> stop{false};
  std::future<void> writer = std::async(std::launch::async, [&] {
    for (; !stop; truncate(busy, 0)) write(busy, 0, pattern(100'000));
  });
  EXPECT_EQ(error_of(engine->admin().set_coffer(engine->coffer_of(box),
                                                {.quota_bytes = 5 * kExtentBytes})),
            0);
  stop = true;
  writer.get();
  EXPECT_LE(occupancy(box).extents, 5);
  expect_intact(files);
}

// The writer never holds more than 1 MiB, but what it frees stays live until that is durable.
TEST_F(CleanerTest, WhatAWriterFreesMeanwhileDoesNotPutAQuotaOutOfReach) {
  const Ino box = make_coffer("box");
  leave_holes(box, 32 * 8, 4);
  const Ino busy = create(box, "busy");
  const std::string data = pattern(kMiB);
  std::future<void> writer = std::async(std::launch::async, [&] {
    for (int round = 0; round < 200; ++round, truncate(busy, 0)) write(busy, 0, data);
  });
  int refusals = 0;
  do {
    Call call = must(engine->coffers().enter(engine->coffer_of(box)));
    refusals += Coffer::of(call).cleaner.can_shrink_to(4) ? 0 : 1;
  } while (writer.wait_for(0s) != std::future_status::ready);
  writer.get();
  EXPECT_EQ(refusals, 0);
}

TEST_F(CleanerTest, IdleCleaningPrefersTheOldAndLeavesTheDense) {
  const std::vector<Ino> old = leave_holes(kRootIno, 64, 3, ".tmp");
  must(engine->sync());
  std::vector<Ino> dense;
  for (int i = 0; i < 32 * 6; ++i) dense.push_back(make_file(kRootIno, std::to_string(i)));
  for (int i = 0; i < 32 * 6; i += 8) remove(kRootIno, std::to_string(i), dense[i]);
  const std::vector<Ino> young = leave_holes(kRootIno, 64, 4, ".log");
  must(engine->sync());
  const auto places = [&] {
    return std::array{extents_of(old[0]), extents_of(young[0]), extents_of(dense[1])};
  };
  const auto before = places();

  CleanerThread cleaner(*engine);
  while (places()[0] == before[0]) ASSERT_TRUE(cleaner.step());
  EXPECT_EQ(places()[1], before[1]);
  while (cleaner.step()) {
  }
  EXPECT_NE(places()[1], before[1]);
  EXPECT_EQ(places()[2], before[2]);
  expect_intact(old);
  expect_intact(young);
}

TEST_F(CleanerTest, TheThreadWakesOnlyWhileThereIsSomethingToGain) {
  CleanerThread cleaner(*engine);
  cleaner.start(2ms);
  make_file(kRootIno, "first");
  std::this_thread::sleep_for(20ms);
  EXPECT_EQ(cleaner.passes(), 0);

  const std::vector<Ino> files = leave_holes(kRootIno, 32 * 10, 5);
  EXPECT_TRUE(comes_true([&] { return occupancy().extents <= 6; }));
  EXPECT_TRUE(comes_true([&] {
    const std::uint64_t passes = cleaner.passes();
    std::this_thread::sleep_for(50ms);
    return cleaner.passes() == passes;
  }));
  expect_intact(files);
}

// Each thread checks its own files against a copy, while they move and their coffers trade extents.
TEST_F(CleanerTest, ReadersAndWritersNoticeNothing) {
  start({.cpus = 2}, 24 * kMiB, TestPool::kFile);
  const std::array boxes = {kRootIno, make_coffer("box")};
  std::atomic<bool> stop{false};
  const auto work = [&](unsigned seed) {
    const Ino directory = mkdir(boxes[seed % 2], std::to_string(seed));
    std::vector<std::pair<Ino, std::string>> files(24);
    for (std::minstd_rand random(seed); !stop && !HasFailure();) {
      const std::size_t number = random() % files.size();
      const std::string name = std::to_string(number) + (number % 2 == 0 ? ".log" : "");
      auto& [file, copy] = files[number];
      if (file == 0) file = create(directory, name);
      const std::size_t at = random() % (copy.size() + 1);
      const std::string data = pattern(1 + random() % 60'000, random());
      switch (random() % 8) {
        case 0:
          remove(directory, name, std::exchange(file, 0));
          copy.clear();
          continue;
        case 1:
          truncate(file, at);
          copy.resize(at);
          break;
        default:
          // With the times kept, an overwrite takes no inode lock.
          must(engine->write(file, at, std::as_bytes(std::span(data)), true));
          copy.replace(at, data.size(), data);
      }
      EXPECT_TRUE(content(file) == copy);
    }
  };
  CleanerThread cleaner(*engine);
  cleaner.start(1ms);
  std::vector<std::future<void>> workers;
  for (unsigned seed = 1; seed <= 4; ++seed)
    workers.push_back(std::async(std::launch::async, work, seed));
  EXPECT_TRUE(comes_true([&] {
    for (const Ino box : boxes) compact(box);
    return engine->statistics().moved_pages > 20'000 || HasFailure();
  }));
  stop = true;
  for (std::future<void>& worker : workers) worker.get();
}

// Each holds a file's lock while it asks the other for space, and for its reclaim.
TEST_F(CleanerTest, TwoCoffersThatBothRunOutDoNotDeadlock) {
  const std::array boxes = {kRootIno, make_coffer("box")};
  for (const Ino box : boxes) leave_holes(box, 32 * 6, 3);
  must(engine->sync());
  kill_and_remount();
  const auto work = [&](Ino box) {
    const Ino file = create(box, "file");
    for (int round = 0; round < 10; ++round) {
      truncate(file, 0);
      fill(file);
    }
    truncate(file, 0);
  };
  std::future<void> other = std::async(std::launch::async, work, boxes[1]);
  work(boxes[0]);
  other.get();
  // Who got what depends on the race, but no victim is left isolated and no extent is lost.
  EXPECT_GT(fill(create(kRootIno, "alone")), 18 * kMiB);
}

}  // namespace
}  // namespace pmfuse
