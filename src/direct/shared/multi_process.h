// A file system that several processes change at once, and its Coordination.
//
// Locks and pins are in each inode's shared InodeEntry. A process counts its own references in its
// cached inodes, and pins the entry while it has any. An inode with no name is destroyed by whoever
// drops the last pin. A cached inode can go out of date, so whoever locks one first compares
// versions, and if they differ reads the inode again: here the medium always has the latest state.
//
// The daemon may hold inodes from before the coffer was shared. It pins each when it first uses it.
// Until then no client can have changed or removed it, since it is the kernel's.
#pragma once

#include <deque>
#include <utility>

#include "core/fs/call.h"
#include "direct/shared/map_allocator.h"

namespace pmfuse {

class SharedAccess;

// There is one of these for each call slot, and a call uses the one whose slot it has taken.
class MultiProcess final : public Coordination {
 public:
  MultiProcess(SharedAccess& owner, unsigned own_slot);
  // For a call whose coordination is not a single process's.
  static MultiProcess& of(const Call& call) {
    return static_cast<MultiProcess&>(call.coordination);
  }

  void lock(CachedInode& inode, LockMode mode) override;
  bool try_lock(CachedInode& inode, LockMode mode) override;
  void unlock(CachedInode& inode, LockMode mode) override;
  bool try_lock_range(const CachedInode& file, FileRange range) override;

  bool may_change(const CachedInode& inode, Change change) override;
  bool may_read_content(const CachedInode& file) override;

  CachedInode* pin(Offset offset, PinSource source) override;
  void unpin(Call& call, CachedInode& inode, std::uint64_t references) override;
  bool retire_if_unused(CachedInode& inode) override;

  std::uint64_t start_inode(Offset inode) override;
  void finish_inode(CachedInode& inode) override;
  void announce(CachedInode& inode, InodeUpdate& update) override;
  void announce_move(const CachedInode& inode, const CachedInode& directory) override {
    member.entry(inode.offset).moved_to.store(directory.offset, std::memory_order_release);
  }
  Intent take_intent_slot() override { return {member.pool.medium(), member.pool.coffer(), slot}; }

  void end_call() override {
    if (error_ != 0) [[unlikely]]
      member.block.header().client_errors.count(std::exchange(error_, 0));
    member.release_slot(slot);
  }
  // The daemon counts its own errors as it replies, since it may try a call again.
  void note_error(int error) override { error_ = member.is_daemon() ? 0 : error; }

  const Membership& member;
  const unsigned slot;

 private:
  bool load(Offset offset, PinSource source, CachedInode& inode);
  void adopt(CachedInode& inode);
  void refresh(CachedInode& inode, LockMode held);
  bool retire(CachedInode& inode);
  CallSlot& call_slot(unsigned number) const { return member.block.header().call_slots[number]; }

  SharedAccess& owner_;
  MapAllocator allocator_;
  // The running call's.
  int error_ = 0;
  bool has_range_ = false;
  // The file that it has begun to change, and may go on with until it unlocks it.
  Offset permitted_ = 0;
};

// All that one process needs to make calls in a shared coffer.
class SharedAccess {
 public:
  // `file_system` need not have been constructed yet.
  SharedAccess(FileSystem& file_system, Membership joined, bool separate_heads);
  // ENOTCONN if no call slot can be had.
  Result<Call> begin_call(std::shared_lock<Lock> guard = {},
                          Membership::IfTaken if_taken = Membership::IfTaken::kWait);

  FileSystem& fs;
  const Membership member;
  MapSpace space;
  std::deque<MultiProcess> slots;
};

}  // namespace pmfuse
