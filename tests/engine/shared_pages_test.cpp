// Pages that files share, under reclaim and under the cleaner.
#include <latch>
#include <random>
#include <thread>

#include "core/alloc/map_sums.h"
#include "core/structures/file_tree.h"
#include "engine/ageing_fixture.h"
#include "volume/cleaner/cleaner_thread.h"
#include "volume/coffer_table.h"
#include "volume/reclaim/reclaim_thread.h"
#include "volume/snapshot/snapshot.h"

namespace pmfuse {
namespace {

class SharedPagesTest : public AgeingTest {
 protected:
  Ino find(std::string_view name, Ino directory = kRootIno) {
    return must(engine->lookup(directory, name)).ino;
  }
  Ino clone(Ino from, Ino directory, const std::string& name) {
    const Ino to = create(directory, name);
    must(engine->copy_range(from, 0, to, 0, SIZE_MAX));
    return to;
  }

  // In the latest view.
  std::vector<Offset> pages_of(Ino file) {
    const Call call = must(engine->coffers().enter(engine->coffer_of(file)));
    std::vector<Offset> pages;
    FileTree(call.fs.pool.offset_of(file))
        .scan(call.fs.view(), 0, FileTree::kIndexEnd, [&](const pmfuse::Run& run) {
          for (std::uint64_t i = 0; run.first && i < run.count; ++i)
            pages.push_back(run.first.in_run(i).offset());
          return true;
        });
    return pages;
  }
  std::uint64_t count_of(Offset page) { return share_count_of(medium->load(map_word_at(page))); }
  void set_count(Offset page, std::uint64_t count) {
    drop_map_sum(*medium, page);
    medium->store(map_word_at(page), shared_word(count));
  }

  // For the files in the root directory.
  void expect_exact_counts() {
    must(engine->sync());
    std::map<Offset, std::uint64_t> links;
    for (const std::string& name : list(kRootIno)) {
      for (const Offset page : pages_of(must(stat(kRootIno, name)).ino)) ++links[page];
    }
    for (const auto& [page, count] : links) ASSERT_EQ(count_of(page), count) << page;
  }
};

class RecountTest : public SharedPagesTest {
 protected:
  static constexpr std::size_t kBytes = 6 * kPageBytes;

  void SetUp() override {}

  // "a" and "b" share their pages with a leaked file, and two leaked files share others.
  void crash_with_high_counts(const MountOptions& options = kByHand) {
    start(kByHand, 8 * kMiB, TestPool::kFile);
    free_at_first = free_pages();
    const Ino a = create(kRootIno, "a");
    write(a, 0, pattern(kBytes));
    clone(a, kRootIno, "b");
    clone(a, kRootIno, "x");
    clone(make_file(kRootIno, "y"), kRootIno, "z");
    for (const char* name : {"x", "y", "z"}) must(engine->unlink(kRootIno, name));
    must(engine->sync());
    kill_and_remount(options);
    ASSERT_EQ(count_of(pages_of(must(stat(kRootIno, "a")).ino)[0]), 3);
  }
  void expect_all_space_back() {
    remount();
    EXPECT_FALSE(engine->statistics().reclaim_pending);
    remove_all(kRootIno);
    EXPECT_EQ(free_pages(), free_at_first);
  }

  std::uint64_t free_at_first = 0;
};

TEST_F(RecountTest, CountsBecomeExactWhateverHappensAtAnyStep) {
  const std::vector<std::function<void()>> changes = {
      [&] { clone(find("b"), kRootIno, "c"); },
      [&] { write(find("b"), 100, pattern(2 * kPageBytes, 2)); },
      [&] { must(engine->unlink(kRootIno, "b")); },
      // As many links come as go, and the file that gets them is new to the walk.
      [&] {
        clone(find("b"), kRootIno, "c");
        truncate(find("b"), 0);
      }};
  for (const std::function<void()>& change : changes) {
    bool has_more = true;
    for (int steps = 0; has_more; ++steps) {
      SCOPED_TRACE(steps);
      crash_with_high_counts();
      {
        ReclaimThread reclaimer(*engine);
        for (int i = 0; i < steps; ++i) has_more = reclaimer.step();
        change();
        if (steps % 2 == 0) must(engine->sync());
        reclaimer.finish();
      }
      expect_exact_counts();
      EXPECT_TRUE(content(find("a")) == pattern(kBytes));
      expect_all_space_back();
    }
  }
}

TEST_F(RecountTest, AnOpenFileWithNoNameKeepsItsLinks) {
  crash_with_high_counts();
  const Ino b = find("b");
  for (const char* name : {"a", "b"}) must(engine->unlink(kRootIno, name));
  ReclaimThread(*engine).finish();
  EXPECT_EQ(count_of(pages_of(b)[0]), 1);
  EXPECT_TRUE(content(b) == pattern(kBytes));
  expect_all_space_back();
}

// What a crash can leave of a coffer's first clone.
TEST_F(RecountTest, ACountWithNoTagKeepsItsPage) {
  start(kByHand, 8 * kMiB, TestPool::kFile);
  free_at_first = free_pages();
  const Ino file = make_file(kRootIno, "a");
  clone(make_file(kRootIno, "b"), kRootIno, "c");
  must(engine->sync());
  set_count(pages_of(file)[1], 2);
  kill_and_remount(kByHand);
  ReclaimThread(*engine).finish();
  expect_exact_counts();
  expect_all_space_back();
}

TEST_F(RecountTest, PagesThatAreNeverAtRestWaitForTheNextMount) {
  crash_with_high_counts();
  const Ino a = find("a");
  const Ino b = find("b");
  for (ReclaimThread reclaimer(*engine); reclaimer.step();)
    must(engine->copy_range(a, 0, b, 0, kPageBytes));
  must(engine->sync());
  EXPECT_EQ(count_of(pages_of(a)[0]), 3);
  EXPECT_EQ(count_of(pages_of(a)[1]), 2);
  must(engine->unmount());
  kill_and_remount(kByHand);
  EXPECT_TRUE(engine->statistics().reclaim_pending);
  ReclaimThread(*engine).finish();
  expect_exact_counts();
  expect_all_space_back();
}

TEST_F(RecountTest, ACountThatIsTooLowStopsTheCoffer) {
  crash_with_high_counts();
  set_count(pages_of(find("a"))[0], 1);
  ReclaimThread(*engine).finish();
  EXPECT_TRUE(engine->statistics().stopped);
  engine->abandon();
  engine.reset();
}

TEST_F(RecountTest, ThreadsCloneAndDeleteMeanwhile) {
  for (unsigned round = 0; round < 10; ++round) {
    crash_with_high_counts({});
    const Ino a = find("a");
    {
      std::latch started(3);
      const auto work = [&](unsigned thread) {
        const std::string name = std::to_string(thread);
        for (unsigned i = 0; i < 20; ++i) {
          const Ino copy = clone(a, kRootIno, name);
          if (i == round) started.count_down();
          write(copy, i % 6 * kPageBytes, "x");
          if (i % 2 == 0) engine->forget(copy);
          must(engine->unlink(kRootIno, name));
          if (i % 2 != 0) engine->forget(copy);
        }
      };
      const std::jthread first(work, 1);
      const std::jthread second(work, 2);
      started.arrive_and_wait();
      ReclaimThread(*engine).finish();
    }
    // The threads may have outlasted every pass.
    must(engine->unmount());
    kill_and_remount();
    ReclaimThread(*engine).finish();
    expect_exact_counts();
    expect_all_space_back();
  }
}

TEST_F(RecountTest, AFileMayHaveMoreLinksThanThePoolHasPages) {
  start(kByHand, 8 * kMiB, TestPool::kFile);
  free_at_first = free_pages();
  const Ino file = make_file(kRootIno, "a");
  for (std::uint64_t size = kFileBytes; size < 128 * kMiB; size *= 2)
    ASSERT_EQ(must(engine->copy_range(file, 0, file, size, size)), size);
  must(engine->sync());
  kill_and_remount(kByHand);
  ReclaimThread(*engine).finish();
  EXPECT_NE(compact().moved_pages, 0);
  expect_exact_counts();
  expect_all_space_back();
}

// Each node points 32 times to the one below it, which makes a million links out of four nodes.
TEST_F(RecountTest, ATreeWithSharedNodesIsFoundOutSoon) {
  constexpr std::uint64_t kPoolBytes = 8 * kMiB;
  start(kByHand, kPoolBytes, TestPool::kFile);
  const Ino file = create(kRootIno, "a");
  write(file, 0, pattern(kPageBytes));
  must(engine->copy_range(file, 0, file, kPageBytes << 3 * PmTreeNode::kBits, kPageBytes));
  must(engine->sync());
  {
    const Call call = must(engine->coffers().enter(engine->coffer_of(file)));
    const Offset inode = call.fs.pool.offset_of(file);
    for (Pointer node = call.fs.view().get(root_link_of(inode)); !is_page_tag(node.tag());) {
      const Pointer first = call.fs.view().get(slot_link_of(node.offset(), 0));
      for (std::uint64_t slot = 1; slot < PmTreeNode::kSlots; ++slot) {
        medium->store(slot_link_of(node.offset(), slot), seal(first.bits()));
        medium->store(latest_word_at(slot_link_of(node.offset(), slot)), 0);
      }
      node = first;
    }
    std::uint64_t runs = 0;
    const auto count = [&](const pmfuse::Run&) { return ++runs != 0; };
    EXPECT_THROW(FileTree(inode).scan(call.fs.view(), 0, FileTree::kIndexEnd, count), Damage);
    EXPECT_LT(runs, 2 * kPoolBytes / kPageBytes);
  }
  engine->abandon();
  mount(kByHand);
  ReclaimThread(*engine).finish();
  EXPECT_TRUE(engine->statistics().stopped);
  engine->abandon();
  engine.reset();
}

class SharedCleaningTest : public SharedPagesTest {
 protected:
  // Six extents that are a quarter full, in which each file has two clones.
  void leave_shared_holes(Ino directory = kRootIno) {
    originals = leave_holes(directory, 192, 4);
    for (const Ino file : originals) {
      for (const char* prefix : {"first ", "second "})
        clones.emplace(file, clone(file, directory, prefix + std::to_string(file)));
    }
    must(engine->sync());
  }
  void expect_still_shared() {
    expect_intact(originals);
    for (const auto& [original, copy] : clones) {
      EXPECT_EQ(pages_of(copy), pages_of(original));
      EXPECT_TRUE(content(copy) == pattern(kFileBytes, original));
    }
  }

  std::vector<Ino> originals;
  std::multimap<Ino, Ino> clones;
};

TEST_F(SharedCleaningTest, CompactingKeepsTheSharingAndTheTimes) {
  leave_shared_holes();
  std::vector<Stat> before;
  for (const auto& [original, copy] : clones) before.push_back(must(engine->get_attributes(copy)));
  const std::uint64_t live_pages = occupancy().live_pages;
  const Compaction done = compact();
  EXPECT_GE(done.returned_extents, 4);
  EXPECT_EQ(done.busy_extents, 0);
  EXPECT_EQ(occupancy().live_pages, live_pages);
  for (const Stat& old : before) {
    const Stat now = must(engine->get_attributes(old.ino));
    EXPECT_TRUE(now.modify_time == old.modify_time && now.change_time == old.change_time);
  }
  expect_still_shared();
  expect_exact_counts();
}

TEST_F(SharedCleaningTest, AQuotaTheIdleCleanerAndAnotherCofferGetTheExtents) {
  const std::vector<std::function<void(Ino)>> ways = {
      [&](Ino root) { must(engine->admin().set_coffer(engine->coffer_of(root), {6 * kMiB})); },
      [&](Ino) {
        for (CleanerThread cleaner(*engine); cleaner.step();) {
        }
      },
      [&](Ino) { fill(create(kRootIno, "filler")); }};
  for (const auto& clean : ways) {
    SetUp();
    clones.clear();
    const Ino root = make_coffer("coffer");
    leave_shared_holes(root);
    clean(root);
    // The idle cleaner leaves an extent that is over two thirds full.
    EXPECT_LE(occupancy(root).extents, &clean == &ways[1] ? 4 : 3);
    expect_still_shared();
  }
}

// Parts are overwritten, cloned to other places and deleted, before the search and after it.
TEST_F(SharedCleaningTest, AnyPatternOfSharingSurvives) {
  std::mt19937 random(1);
  std::vector<Ino> files;
  for (int round = 0; round < 3; ++round) {
    for (const Ino file : leave_holes(kRootIno, 192, 4, "." + std::to_string(round)))
      files.push_back(file);
    for (int i = 0; i < 200; ++i) {
      const auto any_page = [&] { return random() % 16 * kPageBytes; };
      const Ino from = files[random() % files.size()];
      const Ino to = i % 8 == 0 ? from : files[random() % files.size()];
      const std::uint64_t bytes = any_page();
      std::ignore = engine->copy_range(from, any_page(), to, 2 * any_page(), bytes);
      if (i % 3 == 0) write(from, any_page(), "changed");
    }
    std::vector<std::string> contents;
    contents.reserve(files.size());
    for (const Ino file : files) contents.push_back(content(file));
    const std::uint64_t live_pages = occupancy().live_pages;
    const Compaction done = compact();
    EXPECT_NE(done.moved_pages, 0);
    EXPECT_EQ(done.busy_extents, 0);
    EXPECT_EQ(occupancy().live_pages, live_pages);
    for (std::size_t i = 0; i < files.size(); ++i) EXPECT_TRUE(content(files[i]) == contents[i]);
    expect_exact_counts();
  }
}

TEST_F(SharedCleaningTest, ASnapshotTakenAfterTheSearchMovesToo) {
  leave_shared_holes();
  compact();
  const Ino directory = mkdir(kRootIno, "live");
  const std::vector<Ino> files = leave_holes(directory, 192, 4);
  ASSERT_TRUE(take_snapshot(*engine, directory, kRootIno, "snapshot"));
  const Compaction done = compact();
  EXPECT_GE(done.returned_extents, 4);
  EXPECT_EQ(done.busy_extents, 0);
  expect_intact(files);
  for (const std::string& name : list(directory))
    EXPECT_EQ(pages_of(find(name, find("snapshot"))), pages_of(find(name, directory)));
}

TEST_F(SharedCleaningTest, ADamagedPageMovesAndStaysDamaged) {
  leave_shared_holes();
  std::set<Offset> damaged;
  for (const Ino file : originals) damaged.insert(pages_of(file)[0]);
  const auto flip = [&](Offset page) { medium->store(page, ~medium->load(page)); };
  std::ranges::for_each(damaged, flip);
  EXPECT_GE(compact().returned_extents, 4);
  std::array<std::byte, 8> bytes{};
  for (const auto& [original, copy] : clones) {
    EXPECT_EQ(error_of(engine->read(original, 0, bytes)), EIO);
    EXPECT_EQ(error_of(engine->read(copy, 0, bytes)), EIO);
  }
  for (const Ino file : originals) flip(pages_of(file)[0]);
  expect_still_shared();
}

TEST_F(SharedCleaningTest, ABusyFileLeavesItsPagesShared) {
  leave_shared_holes();
  const Ino busy = clones.find(originals[20])->second;
  const std::vector<Offset> pages = pages_of(busy);
  {
    Call call = must(engine->coffers().enter(engine->coffer_of(busy)));
    const Pin file = must(call.pin_file(busy));
    const WriteLock lock(call, *file);
    std::jthread([&] {
      Call own = must(engine->coffers().enter(engine->coffer_of(kRootIno)));
      CleanerRun run{.only = extent_of(pages[0])};
      while (Coffer::of(own).cleaner.step(own, run)) {
      }
      EXPECT_TRUE(run.met_busy_file);
    }).join();
  }
  EXPECT_EQ(pages_of(busy), pages);
  expect_still_shared();
  EXPECT_EQ(compact().busy_extents, 0);
  EXPECT_NE(pages_of(busy), pages);
  expect_still_shared();
}

}  // namespace
}  // namespace pmfuse
