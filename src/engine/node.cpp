// A node's lock in a direct coffer. Whoever takes it first looks whether another process has
// changed the inode, and if so reads it again: there the medium always has the latest state.
#include "engine/node.h"

#include <mutex>

#include "share/sharing.h"
#include "structures/xattrs.h"

namespace pmfuse {

void Node::lock_for_all() {
  Sharing::current().lock(offset);
  refresh(&Node::unlock_for_all);
}

bool Node::try_lock_for_all() {
  if (!Sharing::current().entry(offset).try_lock(Sharing::seat_number())) return false;
  refresh(&Node::unlock_for_all);
  return true;
}

bool Node::try_lock_shared_for_all() {
  if (!Sharing::current().entry(offset).try_lock_shared(Sharing::seat_number())) return false;
  refresh(&Node::unlock_shared_for_all);
  return true;
}

void Node::lock_shared_for_all() {
  Sharing::current().lock_shared(offset);
  refresh(&Node::unlock_shared_for_all);
}

void Node::unlock_for_all() { Sharing::current().entry(offset).unlock(); }

void Node::unlock_shared_for_all() {
  Sharing::current().entry(offset).unlock_shared(Sharing::seat_number());
}

void Node::refresh(void (Node::*undo_lock)()) {
  const Sharing& sharing = Sharing::current();
  const std::uint32_t current = sharing.entry(offset).version.load(std::memory_order_relaxed);
  if (version.load(std::memory_order_acquire) == current) return;
  // Other readers in this process come here too, and the first does the work.
  const std::scoped_lock lock(own_lock_);
  if (version.load(std::memory_order_relaxed) == current) return;
  try {
    const InodeImage image = sharing.pool.inode(offset);
    if (image.generation != generation || (image.twin.attributes.mode & S_IFMT) != type)
      throw Damage{offset, "an inode in use has been replaced"};
    state = state_of(image.twin);
    may_have_capability = !Xattrs(offset).is_empty({sharing.pool, kNoEpoch}, state);
  } catch (const Damage&) {
    (this->*undo_lock)();
    throw;
  }
  version.store(current, std::memory_order_release);
}

}  // namespace pmfuse
