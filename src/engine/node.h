// An inode in DRAM: its lock, its latest attributes, and the end of its list of records. With no
// record pending it is only a cache of what is on the medium.
#pragma once

#include <sys/stat.h>

#include "base/locks.h"
#include "persist/record.h"

namespace pmfuse {

// Works with std::scoped_lock and std::shared_lock. In a direct coffer the lock is the one that all
// processes share, and taking it can throw Damage or DaemonGone.
class Node {
 public:
  void lock() { is_shared ? lock_for_all() : own_lock_.lock(); }
  bool try_lock() { return is_shared ? try_lock_for_all() : own_lock_.try_lock(); }
  void unlock() { is_shared ? unlock_for_all() : own_lock_.unlock(); }
  void lock_shared() { is_shared ? lock_shared_for_all() : own_lock_.lock_shared(); }
  void unlock_shared() { is_shared ? unlock_shared_for_all() : own_lock_.unlock_shared(); }
  bool try_lock_shared_for_all();  // In a direct coffer alone.

  Offset offset = 0;
  std::uint64_t generation = 0;
  std::uint64_t birth_time = 0;
  std::uint16_t type = 0;  // The S_IFMT bits.

  // Guarded by the lock, as are the latest words of all the links that hang from the inode.
  bool is_linkable = false;               // Made with no name, and has never had one.
  bool may_have_capability = false;       // If not, a write need not look for that xattr.
  std::atomic<std::uint32_t> version{0};  // That of its InodeEntry when `state` was current.
  InodeState state;
  Ticket last_record;
  Ticket shrink_record;  // The last that made the file shorter, unless it has grown since.

  std::atomic<std::uint64_t> granted_stripes{0};  // See RangeLocks.

  // Guarded by the lock of its shard of the NodeTable.
  Node* next_in_bucket = nullptr;
  Node* next_idle = nullptr;
  std::uint64_t references = 0;
  bool is_hashed : 1 = false;
  bool is_in_idle_list : 1 = false;
  bool was_used_again : 1 = false;  // Since it joined that list.

  // False until its creation is published, and again once its last name and reference are gone.
  std::atomic<bool> is_live{false};
  bool is_shared = false;  // In a direct coffer. Never changes.

  const PmAttributes& attributes() const { return state.attributes; }
  bool is_directory() const { return type == S_IFDIR; }
  bool is_gate() const { return (attributes().flags & PmAttributes::kGate) != 0; }

 private:
  void lock_for_all();
  bool try_lock_for_all();
  void unlock_for_all();
  void lock_shared_for_all();
  void unlock_shared_for_all();
  void refresh(void (Node::*undo_lock)());

  Lock own_lock_;
};
// There is one for each inode that the kernel holds.
static_assert(sizeof(Node) <= 168);

}  // namespace pmfuse
