#include "volume/carried_inode.h"

#include <sys/stat.h>

namespace pmfuse {

CarriedInode pack_inode(Call& call, const HeldInode& held) {
  const Pin inode(call, call.fs.inodes.acquire_cached(held.inode));
  const ReadLock lock(call, *inode);  // A shared coffer reads its state only now.
  return {held,
          inode->birth_time,
          inode->version,
          inode->is_linkable,
          inode->may_have_capability,
          inode->state};
}

void unpack_inode(FileSystem& fs, CarriedInode carried) {
  const HeldInode& held = carried.held;
  const auto fill = [&](CachedInode& inode) {
    inode.offset = held.inode;
    inode.generation = held.generation;
    inode.birth_time = carried.birth_time;
    inode.version = carried.version;
    inode.type = carried.state.attributes.mode & S_IFMT;
    inode.is_linkable = carried.is_linkable;
    inode.may_have_capability = carried.may_have_capability;
    inode.state = std::move(carried.state);
    inode.is_live = true;
    return true;
  };
  fs.inodes.acquire(held.inode, fill, /*replace_dead=*/true);
  fs.inodes.acquire_cached(held.inode, held.references - 1);
  fs.marks.report_inode(held.inode);  // It may have no name by which reclaim could find it.
}

bool hold_again(Call& call, const HeldInode& held) {
  try {
    Pin inode = call.try_pin(held.inode);
    // A repair may have had to make the root anew, and it is still the root.
    if (!inode || (inode->generation != held.generation && held.inode != call.fs.root()))
      return false;
    const ReadLock lock(call, *inode);  // A shared coffer reads its state only now.
    if (held.references > 1) call.fs.inodes.acquire_cached(held.inode, held.references - 1);
    inode.give_to_caller();
    return true;
  } catch (const Damage& damage) {
    call.fs.health.report(damage);
    return false;
  }
}

}  // namespace pmfuse
