// The cached inodes, by offset. An inode stays cached while it has references or pending records.
// Each shard has its own lock, which is taken with inode locks held.
#pragma once

#include <memory>
#include <vector>

#include <absl/functional/function_ref.h>

#include "core/fs/inode_bits.h"
#include "core/fs/range_locks.h"
#include "core/persist/persister.h"

namespace pmfuse {

struct HeldInode {
  Offset inode;
  std::uint64_t generation;
  std::uint64_t references;
};

class InodeCache {
 public:
  // Other processes can see in `cached` which inodes are here. Without `keeps_spares` it gives
  // memory back as it empties, for there may be many coffers.
  InodeCache(const Persister& persister, RangeLocks& ranges, InodeBits cached, bool keeps_spares)
      : persister_(persister), ranges_(ranges), cached_(cached), keeps_spares_(keeps_spares) {}
  ~InodeCache();

  // The callbacks run with the inode's shard locked.

  // Adds a reference to the inode. If it is not cached, or with `replace_dead` if it is not live,
  // `load` may fill in a blank one. Null unless that leaves a live inode.
  CachedInode* acquire(Offset offset, absl::FunctionRef<bool(CachedInode&)> load,
                       bool replace_dead = false);
  // Adds references only if the inode is cached and live.
  CachedInode* acquire_cached(Offset offset, std::uint64_t references = 1);
  // Adds an inode that is not live yet, with one reference.
  CachedInode* insert(Offset offset);
  // Drops references. If they are the last to a live inode, `needs_more_work` is asked. If it says
  // yes, the caller keeps one reference for that work, and this returns true.
  [[nodiscard]] bool release(CachedInode& inode, std::uint64_t references,
                             absl::FunctionRef<bool()> needs_more_work);
  // If the caller has the only reference and `may_retire` agrees, the inode stops being live.
  [[nodiscard]] bool retire_if_only_reference(CachedInode& inode,
                                              absl::FunctionRef<bool()> may_retire);

  // Retires every inode with no name, whatever its references. No other call may overlap.
  std::vector<CachedInode*> take_orphans();
  // Evicts the inodes that have no reference, as far as their records are known to be durable.
  void trim();
  // Visits the live inodes that have references.
  void for_each_held(absl::FunctionRef<void(const CachedInode&)> visit) const;
  std::uint64_t size() const;

 private:
  struct alignas(kLineBytes) Shard {
    mutable Lock lock;
    std::uint32_t count ABSL_GUARDED_BY(lock) = 0;
    std::vector<CachedInode*> buckets ABSL_GUARDED_BY(lock);
    // Inodes that lost their last reference with records pending, oldest first.
    CachedInode* first_idle ABSL_GUARDED_BY(lock) = nullptr;
    CachedInode* last_idle ABSL_GUARDED_BY(lock) = nullptr;
    // Inodes come and go with every call, and reusing one is quicker than the heap.
    std::vector<std::unique_ptr<CachedInode>> spares ABSL_GUARDED_BY(lock);

    CachedInode*& bucket_of(Offset offset) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock);
    CachedInode& blank_spare() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock);
    CachedInode* hash_spare() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock);
    CachedInode* find(Offset offset) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock);
    void grow() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock);
    void hash(CachedInode* inode) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock);
    void unhash(CachedInode* inode) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock);
    void push_idle(CachedInode* inode) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock);
  };

  Shard& shard_of(Offset offset);
  void show(CachedInode& inode, bool is_shown) const;
  void evict(Shard& shard, CachedInode* inode) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(shard.lock);
  void evict_idle(Shard& shard) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(shard.lock);

  static constexpr int kShardBits = 6;

  const Persister& persister_;
  RangeLocks& ranges_;
  const InodeBits cached_;
  const bool keeps_spares_;
  std::array<Shard, 1 << kShardBits> shards_;
};

}  // namespace pmfuse
