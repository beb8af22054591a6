// A file system that one process has to itself, and its Coordination: a plain lock in each cached
// inode, reference counts, and free lists. All calls share this one object.
#pragma once

#include "core/alloc/list_allocator.h"
#include "core/fs/call.h"

namespace pmfuse {

class SingleProcess final : public Coordination {
 public:
  // Throws Damage if the coffer has no root directory.
  SingleProcess(const Pool& pool, const OpenedCoffer& opened, const Surroundings& surroundings,
                ExtentTable& extents, Generations& generations);
  FileSystem& file_system() { return fs_; }
  ListAllocator& lists() { return allocator_; }
  Call begin_call(std::shared_lock<Lock> guard = {}) { return {fs_, *this, std::move(guard)}; }
  // Destroys the inodes that have no name, and closes the file system. No call may overlap it.
  Result<> close(bool has_leaks = false);

  void lock(CachedInode& inode, LockMode mode) override;
  bool try_lock(CachedInode& inode, LockMode mode) override;
  void unlock(CachedInode& inode, LockMode mode) override;

  CachedInode* pin(Offset offset, PinSource source) override;
  void unpin(Call& call, CachedInode& inode, std::uint64_t references) override;
  bool retire_if_unused(CachedInode& inode) override;

  std::uint64_t start_inode(Offset /*inode*/) override { return generations_.take(); }
  void finish_inode(CachedInode& inode) override {
    inode.is_live.store(true, std::memory_order_release);
  }
  void announce(CachedInode& /*inode*/, InodeUpdate& /*update*/) override {}
  Intent take_intent_slot() override;

  void end_call() override {}

 private:
  struct alignas(kLineBytes) IntentSlot {
    Lock lock;
  };

  bool load(Offset offset, CachedInode& inode);

  const Pool pool_;
  Generations& generations_;
  ListAllocator allocator_;
  std::array<IntentSlot, kIntentSlotCount> intent_slots_;
  FileSystem fs_;  // Last, so that its threads end before anything else does.
};

}  // namespace pmfuse
