// The state in DRAM of one mounted coffer: a tree of files with its own space, records and error
// state. A pool has one coffer unless its user makes more.
//
// Lock order: the rename lock; inode locks, by offset (LockSet); a shard of the inode cache; range
// locks; an intent slot; then the locks inside the allocator and the backlog. The persister takes
// no inode lock, so a thread may wait for the persister while holding any.
#pragma once

#include "core/alloc/extent_table.h"
#include "core/alloc/mark_bitmap.h"
#include "core/fs/directory_changes.h"
#include "core/fs/inode_cache.h"
#include "core/fs/temperature.h"
#include "core/fs/types.h"
#include "core/persist/recovery.h"

namespace pmfuse {

// What a file system asks of the pool around it. The defaults suit a pool with one coffer.
class Host {
 public:
  virtual ~Host() = default;

  virtual ExtentTable::Balance balance() = 0;
  // Has another coffer give an extent back to the pool. False if none can.
  virtual bool make_room() { return false; }
  // How many pages the other coffers could give back without moving anything.
  virtual std::uint64_t spare_pages() { return 0; }

  // The inodes here that stand for other coffers. They change only under the rename lock.
  virtual std::vector<Offset> mount_points() const { return {}; }
  // A mount point has the flags of the root directory behind it, which each coffer reports.
  virtual unsigned root_flags_of(CofferId /*coffer*/) const { return 0; }
  virtual void note_root_flags(unsigned /*flags*/) {}

  // Comes before each use of a feature that the pool lacked when it was mounted.
  virtual Result<> enable_feature(Call& call, Feature feature);

  // Comes before a call that would free a range of a mapped file (mapped.h), or reserves one.
  virtual Result<> note_mapped_space(const CachedInode& /*file*/, FileRange /*range*/,
                                     bool /*is_wanted*/) {
    return {};
  }

  // False if a call that has just begun must copy pages, though it could share them.
  virtual bool may_share() const { return true; }
  // Comes before the counts of pages are raised, for the file that has them and for the one that
  // gets them, with the index of the first page in each. Both stay write-locked until that is done.
  virtual void note_sharing(Offset /*inode*/, std::uint64_t /*index*/,
                            const Allocation& /*pages*/) {}
  // Tells the user which file has met a bad page. Returns the error for the call.
  virtual int report_lost_data(Call& call, const LostData& lost);
};

// All of these outlive the file system.
struct Surroundings {
  const MountOptions& options;
  const Extensions& extensions;
  DirectoryChanges& directory_changes;
  Host& host;
  InodeBits cached_inodes;  // See InodeCache.
};

class FileSystem {
 public:
  // `background` is for the persister's threads.
  FileSystem(const Pool& own_pool, const OpenedCoffer& opened_as, const Surroundings& surroundings,
             SpaceManager& own_space, Coordination& background);
  ~FileSystem() { persister.stop_threads(); }  // They use the inode cache.
  // Persists everything. Marks the coffer clean, unless `has_leaks` or reclaim is unfinished.
  Result<> close(bool has_leaks);
  // Persists all that is pending, on this thread.
  Result<> sync();
  // What pending records will free still counts as used. Throws Damage.
  Space count_space();

  // The latest view. In sync mode that is the durable view.
  View view() const { return {pool, is_sync() ? kNoEpoch : opened.epoch}; }
  bool is_sync() const {
    return mode != CofferMode::kAsync || options.sync || is_shared || opened.epoch == kNoEpoch;
  }
  Offset root() const { return root_inode_at(id); }
  Offset parent_of(Offset directory) const {
    return pool.checked(view().get(parent_link_of(directory)).bits(), kInodeBytes);
  }
  std::uint64_t now() const;
  // The references that the engine's callers hold.
  using VisitHeld = absl::FunctionRef<void(const HeldInode&, const CachedInode&)>;
  void for_each_held(VisitHeld visit) const;
  std::vector<HeldInode> held_inodes() const;

  void count(Operation operation) {
    counters_[current_cpu() % counters_.size()]
        .operations[static_cast<std::size_t>(operation)]
        .fetch_add(1, std::memory_order_relaxed);
  }
  std::uint64_t count_of(Operation operation) const;

  // An inode is being destroyed from the loss of its last reference until it has a record that
  // frees it. Whoever wants to know the free space waits for that.
  void begin_destruction() { ++destructions_; }
  void end_destruction() {
    if (--destructions_ == 0) destruction_done_.notify_all();
  }
  bool is_destroying() const { return destructions_ != 0; }
  void await_destructions() {
    destruction_done_.wait_until([&] { return destructions_ == 0; });
  }

  const MountOptions& options;
  const Extensions& extensions;
  DirectoryChanges& directory_changes;
  Host& host;
  const Pool pool;
  const CofferId id;
  const OpenedCoffer opened;
  // These three change only while no call is running, and no record is pending.
  CofferMode mode;
  bool is_shared = false;  // With other processes, to which records mean nothing.
  SpaceManager* space;
  MarkBitmap marks;
  Health health;
  Persister persister;
  RangeLocks ranges;
  InodeCache inodes;
  std::atomic<bool> is_sharing_enabled{false};  // Durably: see enable_sharing().

  // Held by each rename of a directory. It keeps the shape of the tree still while a rename looks
  // for a cycle, and puts those renames in one order, which is the order they persist in. It is
  // locked like an inode, and its offset of 0 puts it first in the lock order.
  CachedInode rename_lock;
  std::atomic<RecordId> last_directory_rename;

 private:
  struct alignas(kLineBytes) Counters {
    std::array<std::atomic<std::uint64_t>, kOperationCount> operations{};
  };

  std::vector<Counters> counters_;  // By CPU.
  alignas(kLineBytes) std::atomic<unsigned> destructions_{0};
  Signal destruction_done_;
};

// `file` says which file it is, as well as the caller can.
void log_lost_data(const LostData& lost, std::string_view file);

}  // namespace pmfuse
