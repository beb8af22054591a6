// The libpmemobj baseline is a correct file system, and its flushes are counted. A comparison with
// it would mean nothing otherwise.

#include <random>
#include <set>

#include <gtest/gtest.h>

#include "support/mounted_pool.h"

#ifdef PMFUSE_HAVE_PMEMOBJ
#include "systems/pmemobj/flush_meter.h"
#include "systems/pmemobj/pmemobj_file_system.h"
#include "workloads/fixtures.h"
#include "workloads/workload.h"

namespace pmfuse::bench {
namespace {

class Pmemobj : public testing::Test {
 protected:
  void reopen() {
    fs_.reset();
    fs_.emplace(pool_.path(), Heap::Start::kReopen);
  }
  std::set<std::string> names_in(Handle directory) {
    std::set<std::string> names;
    fs_->list(directory, [&](std::string_view name, bool) {
      EXPECT_TRUE(names.emplace(name).second) << name;
    });
    return names;
  }

  TestPool pool_{48 << 20, TestPool::kFile};
  std::optional<PmemobjFileSystem> fs_{std::in_place, pool_.path(), Heap::Start::kCreate};
};

TEST_F(Pmemobj, ContentAgreesWithAModel) {
  std::mt19937_64 random(1);
  const Handle file = fs_->create(fs_->root(), "file");
  std::string model;
  for (int step = 0; step < 400; ++step) {
    // A tree of each height, with holes, on pages that held other data.
    const std::size_t reach = std::array{3000, 30'000, 3'000'000}[random() % 3];
    const std::size_t at = random() % reach;
    if (random() % 4 == 0) {
      fs_->truncate(file, at);
      model.resize(at);
    } else {
      const std::string data(1 + random() % 10'000, static_cast<char>(1 + step % 255));
      fs_->write(file, at, std::as_bytes(std::span(data)));
      model.resize(std::max(model.size(), at + data.size()));
      model.replace(at, data.size(), data);
    }
    if (step % 100 == 99) reopen();
    std::string found(model.size() + 1, '?');
    found.resize(fs_->read(file, 0, std::as_writable_bytes(std::span(found))));
    ASSERT_TRUE(found == model) << "at step " << step;
    ASSERT_EQ(fs_->stat(fs_->root(), "file"), model.size());
  }
  fs_->unlink(fs_->root(), "file");
  EXPECT_EQ(fs_->count_objects(), 1);  // The root's buckets.
}

TEST_F(Pmemobj, NamesSurviveGrowthMovesAndReopening) {
  fs_->mkdir(fs_->root(), "a");
  fs_->mkdir(fs_->root(), "b");
  const Handle a = fs_->open_directory(fs_->root(), "a");
  const Handle b = fs_->open_directory(fs_->root(), "b");
  const Names names = make_names("name", 9000);
  std::set<std::string> in_a;
  std::set<std::string> in_b;
  for (std::size_t i = 0; i < names.size(); ++i) {
    fs_->truncate(fs_->create(a, names[i]), i);
    if (i % 3 == 0) fs_->rename(a, names[i], b, names[i]);
    (i % 3 == 0 ? in_b : in_a).insert(names[i]);
  }
  reopen();
  EXPECT_EQ(names_in(a), in_a);
  EXPECT_EQ(names_in(b), in_b);
  for (std::size_t i = 0; i < names.size(); ++i)
    ASSERT_EQ(fs_->stat(fs_->root(), (i % 3 == 0 ? "b/" : "a/") + names[i]), i);

  fs_->rename(a, names[1], b, names[3]);
  EXPECT_EQ(fs_->stat(b, names[3]), 1);
  EXPECT_THROW(fs_->stat(a, names[1]), Failure);
  EXPECT_THROW(fs_->create(a, names[2]), Failure);
  EXPECT_THROW(fs_->rmdir(fs_->root(), "a"), Failure);
  EXPECT_THROW(fs_->unlink(fs_->root(), "a"), Failure);
  remove_tree(*fs_, fs_->root(), "a");
  remove_tree(*fs_, fs_->root(), "b");
  EXPECT_EQ(fs_->count_objects(), 1);
}

TEST_F(Pmemobj, AWriteThatDoesNotFitIsUndone) {
  const Handle file = fs_->create(fs_->root(), "file");
  const std::uint64_t objects = fs_->count_objects();
  EXPECT_THROW(fs_->write(file, 0, Buffer(pool_.size_bytes()).bytes()), Failure);
  EXPECT_EQ(fs_->stat(fs_->root(), "file"), 0);
  EXPECT_EQ(fs_->count_objects(), objects);
}

TEST_F(Pmemobj, RunsEveryWorkloadOnSeveralThreadsWithoutALeak) {
  const Sizes sizes{.threads = 3,
                    .files = 36,
                    .data_bytes = 1 << 20,
                    .rounds = 1,
                    .time_limit = std::chrono::milliseconds(2)};
  for (const WorkloadGroup& group : workload_groups()) {
    if (group.name == "granularity") continue;  // Its files are too large for this pool.
    for (const Workload& workload : group.workloads) {
      run_workload(workload, *fs_, sizes);
      ASSERT_EQ(fs_->count_objects(), 1) << workload.name;
    }
  }
}

TEST_F(Pmemobj, EachFlushAndFenceIsCountedOnce) {
  fs_.reset();
  const Heap heap(pool_.path(), Heap::Start::kReopen, sizeof(ObjInode));
  const MediumCounts before = libpmem_counts();
  PMEMobjpool* pool = pmemobj_pool_by_ptr(&heap.at<char>(heap.root()));
  const Offset spare = pool_.size_bytes() - kPageBytes;
  pmemobj_persist(pool, &heap.at<char>(spare), 3 * kLineBytes);
  pmemobj_memset_persist(pool, &heap.at<char>(spare), 0, 1000);
  const MediumCounts after = libpmem_counts();
  EXPECT_EQ(after.flushed_lines - before.flushed_lines, 3);
  EXPECT_EQ(after.streamed_bytes - before.streamed_bytes, 1000);
  EXPECT_EQ(after.fences - before.fences, 2);
}

}  // namespace
}  // namespace pmfuse::bench
#else

TEST(Pmemobj, IsBuilt) { GTEST_SKIP() << "the build found no libpmemobj"; }

#endif
