// Locks several inodes without deadlock, when which ones is only learnt on the way.
//
// A thread waits for a lock only while all that it holds come earlier in the order: the rename
// lock, then inodes by offset. Out of order it only tries. If that fails it lets go of everything
// and takes it all again in order, and what it had looked up may no longer be true.
#pragma once

#include "engine/coffer.h"

namespace pmfuse {

class LockSet {
 public:
  LockSet() = default;
  ~LockSet() { unlock_all(); }
  LockSet(const LockSet&) = delete;
  LockSet& operator=(const LockSet&) = delete;

  // Locks the node exclusively, unless the set has it, and keeps it pinned.
  Node& add(Pin pin);
  void add_rename_lock(Coffer& coffer) { lock(coffer.rename_lock); }
  // True if no lock was let go since the last call.
  bool held_throughout() { return !std::exchange(was_interrupted_, false); }

 private:
  void lock(Node& node);
  void unlock_all();

  absl::InlinedVector<Pin, 4> pins_;
  absl::InlinedVector<Node*, 5> held_;
  bool was_interrupted_ = false;
};

}  // namespace pmfuse
