// Who flushes, when, and how much.
#include "core/persist/persister.h"

#include <fcntl.h>
#include <sched.h>

#include <atomic>
#include <future>
#include <optional>
#include <thread>
#include <vector>

#include "base/affinity.h"
#include "base/background_worker.h"
#include "base/cpu.h"
#include "engine/fixture.h"
#include "support/needs.h"

namespace pmfuse {
namespace {

using namespace std::chrono_literals;

class PersisterTest : public EngineTest {
 protected:
  // The names in a directory of the durable view, as another process would see them.
  std::vector<std::string> durable_names(std::string_view directory = ".") {
    std::unique_ptr<Volume> ours =
        std::exchange(engine, *Volume::mount(*medium, {.read_only = true}));
    const Result<Stat> found = engine->lookup(kRootIno, directory);
    std::vector<std::string> names =
        found ? list(found->ino) : std::vector<std::string>{"(missing)"};
    engine = std::move(ours);
    return names;
  }

  void do_every_metadata_call(const std::string& prefix) {
    const Ino directory = mkdir(kRootIno, prefix);
    const Ino file = create(directory, "file");
    const Ino symlink = must(engine->symlink(directory, "symlink", pattern(3000))).ino;
    must(engine->link(file, directory, "link"));
    must(engine->rename(directory, "link", kRootIno, prefix + "link", RENAME_WHITEOUT));
    must(engine->set_attributes(file, {.mode = 0600, .uid = 1, .size_bytes = 100000}));
    must(engine->allocate(file, 0, 0, 8192));
    must(engine->set_xattr(file, "user.large", pattern(9000)));
    must(engine->remove_xattr(file, "user.large"));
    truncate(file, 10);
    EXPECT_EQ(list(directory).size(), 3);
    remove_all(directory);
    must(engine->unlink(kRootIno, prefix + "link"));
    must(engine->rmdir(kRootIno, prefix));
    engine->forget(file, 2);
    engine->forget(symlink);
    engine->forget(directory);
  }
};

TEST_F(PersisterTest, MetadataCallsNeitherFlushNorFenceEvenWhenTheBacklogIsFull) {
  start({.backlog_records = 8, .cpus = 1});
  const std::uint64_t first_generation =
      must(engine->create(kRootIno, "first", S_IFREG)).generation;
  const MediumCounts before = Medium::thread_counts();
  for (int i = 0; i < 300; ++i) do_every_metadata_call(std::to_string(i));
  const MediumCounts after = Medium::thread_counts();
  // The exception is the limit on generations, which is one line. It moves once in two backlogs'
  // worth of new inodes.
  const std::uint64_t new_inodes =
      must(engine->create(kRootIno, "last", S_IFREG)).generation - first_generation;
  EXPECT_LE(after.fences - before.fences, new_inodes / 16);
  EXPECT_EQ(after.flushed_lines - before.flushed_lines, after.fences - before.fences);
  EXPECT_EQ(after.streamed_bytes, before.streamed_bytes);
  EXPECT_GT(engine->statistics().backlog_waits, 0);
  EXPECT_GT(engine->statistics().medium.fences, 300);
}

TEST_F(PersisterTest, SyncModeDoesTheWorkInlineAndLeavesNothingInMemory) {
  start({.sync = true});
  const MediumCounts before = Medium::thread_counts();
  do_every_metadata_call("work");
  EXPECT_GT(Medium::thread_counts().fences, before.fences + 20);
  create(mkdir(kRootIno, "directory"), "file");
  EXPECT_EQ(engine->statistics().backlog_records, 0);
  EXPECT_THAT(durable_names("directory"), testing::ElementsAre("file"));
}

TEST_F(PersisterTest, TheDurableViewLagsUntilTheRecordIsPersisted) {
  start(kByHand);
  create(kRootIno, "a");
  EXPECT_THAT(list(kRootIno), testing::ElementsAre("a"));
  EXPECT_THAT(durable_names(), testing::IsEmpty());
  must(engine->sync());
  must(engine->rename(kRootIno, "a", kRootIno, "b"));
  EXPECT_THAT(durable_names(), testing::ElementsAre("a"));
  must(engine->sync());
  EXPECT_THAT(durable_names(), testing::ElementsAre("b"));
}

TEST_F(PersisterTest, FsyncTakesWhatItNeedsAndNoMore) {
  start(kByHand);
  const Ino mine = mkdir(kRootIno, "mine");
  const Ino theirs = mkdir(kRootIno, "theirs");
  must(engine->sync());
  create(theirs, "unrelated");
  create(mine, "earlier");
  const Ino file = create(mine, "file");
  create(mine, "later");
  must(engine->fsync(file));
  EXPECT_THAT(durable_names("mine"), testing::ElementsAre("earlier", "file"));
  EXPECT_THAT(durable_names("theirs"), testing::IsEmpty());

  must(engine->rename(kRootIno, "mine", kRootIno, "moved"));
  must(engine->fsync(file));
  EXPECT_THAT(durable_names(), testing::ElementsAre("moved", "theirs"));
}

TEST_F(PersisterTest, ABatchSharesItsFences) {
  start(kByHand);
  for (int i = 0; i < 1000; ++i) create(kRootIno, std::to_string(i));
  const std::uint64_t before = Medium::thread_counts().fences;
  must(engine->sync());
  EXPECT_LT(Medium::thread_counts().fences - before, 100);
}

// The table in docs/design.md.
TEST_F(PersisterTest, EachOperationTakesItsDocumentedPath) {
  start({.sync = true, .commit = CommitMode::kOrdered});
  std::uint64_t before = 0;
  const auto expect = [&](bool with_intent, std::string_view what) {
    const std::uint64_t count = engine->statistics().records_with_intent;
    EXPECT_EQ(count - std::exchange(before, count), with_intent ? 1 : 0) << what;
  };
  const Ino file = create(kRootIno, "a");
  expect(false, "create");
  must(engine->symlink(kRootIno, "s", "a"));
  expect(false, "symlink");
  write(file, 0, pattern(5000));
  expect(true, "an append that adds a page");
  write(file, 5000, "more");
  expect(false, "an append within the last page");
  write(file, 0, "over");
  expect(false, "overwrite");
  must(engine->set_attributes(file, {.mode = 0600}));
  expect(false, "chmod");
  must(engine->set_xattr(file, "user.a", "b"));
  expect(false, "a small xattr");
  truncate(file, 100);
  expect(true, "a truncate that frees a page");
  must(engine->link(file, kRootIno, "b"));
  expect(true, "link");
  must(engine->unlink(kRootIno, "b"));
  expect(true, "unlink of one of several names");
  must(engine->rename(kRootIno, "a", kRootIno, "c"));
  expect(true, "rename");
  must(engine->unlink(kRootIno, "c"));
  expect(false, "unlink of the last name");
  mkdir(kRootIno, "d");
  expect(true, "mkdir");
  must(engine->rmdir(kRootIno, "d"));
  expect(true, "rmdir");
}

TEST_F(PersisterTest, OrderedCommitsPutFencesBetweenDependentRecordsAlone) {
  for (const CommitMode mode : kCommitModes) {
    start({.commit = mode, .persisters = 0, .cpus = 1});
    std::vector<Ino> files;
    for (const char* name : {"a", "b", "c"}) files.push_back(create(kRootIno, name));
    must(engine->sync());
    // Each create depends on the one before it, through the directory.
    const bool is_ordered = mode == CommitMode::kOrdered;
    const Statistics created = engine->statistics();
    EXPECT_EQ(created.rounds, is_ordered ? 3 : 1);
    EXPECT_EQ(created.records_with_intent, is_ordered ? 0 : 3);

    for (const Ino file : files) must(engine->set_attributes(file, {.mode = 0600}));
    must(engine->sync());
    const Statistics changed = engine->statistics();
    EXPECT_EQ(changed.medium.fences - created.medium.fences, 2);
    EXPECT_EQ(changed.records_with_intent, created.records_with_intent);
  }
}

TEST_F(PersisterTest, ThreadsPersistUnaskedEachTimeTheyWake) {
  start({.persisters = 2, .persist_interval = 1ms});
  for (int lap = 0; lap < 20; ++lap) {
    create(kRootIno, std::to_string(lap));
    for (int i = 0; i < 20000 && !engine->persister().pending().empty(); ++i)
      std::this_thread::sleep_for(1ms);
    ASSERT_EQ(engine->statistics().backlog_records, 0);
  }
  EXPECT_EQ(engine->statistics().persisted_records, 20);
}

TEST_F(PersisterTest, ARecordGoesToTheThreadThatHasItsCpu) {
  static const std::vector<CpuList> kNodes = {{0, 1}, {2, 7}};
  start({.persisters = 2, .persister_cpus = kNodes, .persist_interval = 1h, .cpus = 4});
  for (const auto& [cpu, queue] : {std::pair{0, 0U}, {1, 2U}, {2, 1U}, {7, 3U}}) {
    must(engine->sync());
    const Backlog& backlog = engine->persister().backlog();
    const std::uint64_t end = backlog.outstanding(queue).end;
    pretend_cpu(cpu);
    create(kRootIno, std::to_string(cpu));
    pretend_cpu(-1);
    EXPECT_EQ(backlog.outstanding(queue).end, end + 1) << "CPU " << cpu;
  }
}

// Tells where its passes run. It has no thread while it is idle.
class PinnedWorker : public testing::Test {
 protected:
  void SetUp() override { PMFUSE_TEST_NEEDS(all_.size() >= 2, "it takes two CPUs"); }

  CpuList cpus_of_a_pass() {
    std::future<CpuList> seen = seen_.emplace().get_future();
    worker_.hurry();
    return seen.get();
  }

  const CpuList all_ = allowed_cpus();
  const CpuList last_{all_.back()};
  std::optional<std::promise<CpuList>> seen_;
  std::atomic<bool> has_rested_{false};
  BackgroundWorker worker_{1h,
                           [this] {
                             std::promise<CpuList>(std::move(*seen_)).set_value(allowed_cpus());
                             return false;
                           },
                           "worker", [this] { has_rested_ = true; }, last_};
};

TEST_F(PinnedWorker, IsPinnedAfterARestThoughItsCallerIsPinnedElsewhere) {
  EXPECT_EQ(cpus_of_a_pass(), last_);
  while (!has_rested_) std::this_thread::sleep_for(10ms);
  std::this_thread::sleep_for(50ms);  // Lets the thread end. The answer is the same if it has not.
  std::thread([&] {
    const CpuList first{all_.front()};
    pin_thread(first);
    EXPECT_EQ(cpus_of_a_pass(), last_);
    EXPECT_EQ(allowed_cpus(), first);
  }).join();
}

TEST_F(PinnedWorker, StaysWithinWhatItsProcessHasSinceBeenConfinedTo) {
  cpu_set_t before{};
  ASSERT_EQ(sched_getaffinity(0, sizeof before, &before), 0);
  const CpuList first{all_.front()};
  pin_thread(first);
  EXPECT_EQ(cpus_of_a_pass(), first);
  ASSERT_EQ(sched_setaffinity(0, sizeof before, &before), 0);
}

TEST_F(PersisterTest, AFileThatIsAlwaysPendingKeepsNoOtherInMemory) {
  start(kByHand);
  const Ino hot = create(kRootIno, "hot");
  engine->forget(hot);
  for (unsigned lap = 0; lap < 100; ++lap) {
    must(engine->set_attributes(hot, {.uid = lap}));
    for (unsigned i = 0; i < 200; ++i)
      engine->forget(create(kRootIno, std::to_string(lap * 200 + i)));
    must(engine->sync());
  }
  EXPECT_LT(engine->statistics().cached_inodes, 300);
}

TEST_F(PersisterTest, AReadOnlyMountRefusesChanges) {
  start();
  write(create(kRootIno, "file"), 0, "kept");
  remount({.read_only = true});
  const Ino file = must(engine->lookup(kRootIno, "file")).ino;
  EXPECT_EQ(error_of(try_write(file, 0, "lost")), EROFS);
  EXPECT_EQ(error_of(engine->unlink(kRootIno, "file")), EROFS);
  EXPECT_EQ(content(file), "kept");
  EXPECT_EQ(error_of(engine->fsync(file)), 0);
}

TEST_F(PersisterTest, AChangedShutdownCountIsReportedOnceAndOnlyForTheSameDevice) {
  start();
  EXPECT_EQ(engine->note_shutdown_count(7, 3), 0);
  remount();
  EXPECT_EQ(engine->note_shutdown_count(7, 5), 2);
  EXPECT_EQ(engine->note_shutdown_count(7, 5), 0);
  EXPECT_EQ(engine->note_shutdown_count(8, 9), 0);
}

}  // namespace
}  // namespace pmfuse
