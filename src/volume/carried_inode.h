// Takes an inode that somebody holds from one inode cache to another.
#pragma once

#include "core/fs/call.h"

namespace pmfuse {

// The medium does not tell all of it: one that has lost its last name need not have been written
// since.
struct CarriedInode {
  HeldInode held;
  std::uint64_t birth_time;
  std::uint32_t version;
  bool is_linkable;
  bool may_have_capability;
  InodeState state;
};

// For a frozen coffer with no record pending. Throws Damage.
CarriedInode pack_inode(Call& call, const HeldInode& held);
void unpack_inode(FileSystem& fs, CarriedInode carried);

// For an inode that the medium does tell all of. False if it is no longer there.
bool hold_again(Call& call, const HeldInode& held);

}  // namespace pmfuse
