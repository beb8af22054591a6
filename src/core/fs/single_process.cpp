#include "core/fs/single_process.h"

#include "core/alloc/maps.h"
#include "core/fs/inode_ops.h"
#include "core/structures/xattrs.h"

namespace pmfuse {

SingleProcess::SingleProcess(const Pool& pool, const OpenedCoffer& opened,
                             const Surroundings& surroundings, ExtentTable& extents,
                             Generations& generations)
    : Coordination(allocator_, /*is_single=*/true),
      pool_(pool),
      generations_(generations),
      allocator_(pool_, extents, cpus_of(surroundings.options), surroundings.options.separate_heads,
                 surroundings.options.read_only || opened.was_damaged),
      fs_(pool_, opened, surroundings, allocator_, *this) {
  begin_call().hold_root();
}

Result<> SingleProcess::close(bool has_leaks) {
  Call call = begin_call();
  for (CachedInode* const orphan : fs_.inodes.take_orphans()) destroy_inode(call, *orphan);
  return fs_.close(has_leaks);
}

// Clang's analysis cannot follow a lock that outlives a virtual call. Transaction asserts instead
// that each inode that it edits is locked.

void SingleProcess::lock(CachedInode& inode, LockMode mode) ABSL_NO_THREAD_SAFETY_ANALYSIS {
  mode == LockMode::kWrite ? inode.lock.lock() : inode.lock.lock_shared();
}

bool SingleProcess::try_lock(CachedInode& inode, LockMode mode) ABSL_NO_THREAD_SAFETY_ANALYSIS {
  return mode == LockMode::kWrite ? inode.lock.try_lock() : inode.lock.try_lock_shared();
}

void SingleProcess::unlock(CachedInode& inode, LockMode mode) ABSL_NO_THREAD_SAFETY_ANALYSIS {
  mode == LockMode::kWrite ? inode.lock.unlock() : inode.lock.unlock_shared();
}

CachedInode* SingleProcess::pin(Offset offset, PinSource /*source*/) {
  return fs_.inodes.acquire(offset, [&](CachedInode& blank) { return load(offset, blank); });
}

bool SingleProcess::load(Offset offset, CachedInode& inode) {
  if (!is_allocated_inode(pool_, offset)) return false;
  const InodeImage image = pool_.inode(offset);
  if (image.twin.attributes.link_count == 0) throw Damage{offset, "an inode has no links"};
  inode.offset = offset;
  inode.generation = image.generation;
  inode.birth_time = image.birth_time;
  inode.type = image.twin.attributes.mode & S_IFMT;
  inode.state = state_of(image.twin);
  inode.may_have_capability = !Xattrs(offset).is_empty(fs_.view(), inode.state);
  inode.is_live.store(true, std::memory_order_relaxed);
  fs_.marks.report_inode(offset);
  return true;
}

void SingleProcess::unpin(Call& call, CachedInode& inode, std::uint64_t references) {
  // With no reference left nobody can hold the inode's lock, so its state may be read without.
  const auto retire_if_nameless = [&] {
    if (inode.attributes().link_count != 0) return false;
    inode.is_live.store(false, std::memory_order_relaxed);
    return true;
  };
  if (!fs_.inodes.release(inode, references, retire_if_nameless)) return;
  fs_.begin_destruction();
  destroy_inode(call, inode);
  fs_.end_destruction();
  std::ignore = fs_.inodes.release(inode, 1, retire_if_nameless);
}

bool SingleProcess::retire_if_unused(CachedInode& inode) {
  return fs_.inodes.retire_if_only_reference(inode, [] { return true; });
}

// A CPU keeps to one slot if it can, so that the slot's lines stay in its cache.
Intent SingleProcess::take_intent_slot() {
  const unsigned first = current_cpu();
  for (unsigned tries = 0;; ++tries) {
    const unsigned index = (first + tries) % kIntentSlotCount;
    std::unique_lock hold(intent_slots_[index].lock, std::try_to_lock);
    if (!hold && tries == kIntentSlotCount) hold.lock();
    if (hold) return {pool_.medium(), pool_.coffer(), index, std::move(hold)};
  }
}

}  // namespace pmfuse
