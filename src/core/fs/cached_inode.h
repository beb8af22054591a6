// An inode in DRAM: its lock, its latest attributes, and the newest of its records. With no record
// pending it is only a cache of what is on the medium.
#pragma once

#include <sys/stat.h>

#include "base/locks.h"
#include "core/persist/record.h"

namespace pmfuse {

struct CachedInode {
  const PmAttributes& attributes() const { return state.attributes; }
  bool is_directory() const { return type == S_IFDIR; }
  // Those of chattr, and kSnapshot: see flags.h.
  unsigned flags() const {
    return attributes().feature_flags & (PmAttributes::kChattrFlags | PmAttributes::kSnapshot);
  }
  // An empty directory that stands for another coffer. Its `device` is that coffer's id.
  bool is_mount_point() const { return (attributes().flags & PmAttributes::kMountPoint) != 0; }
  // What a directory entry for this inode holds.
  Pointer pointer() const { return Pointer(offset, type >> 12); }

  // These never change.
  Offset offset = 0;
  std::uint64_t generation = 0;
  std::uint64_t birth_time = 0;
  std::uint16_t type = 0;  // The S_IFMT bits.

  // Guarded by the inode's lock (ReadLock and WriteLock in call.h), as are the latest words of all
  // the links that hang from the inode.
  bool is_linkable = false;               // Made with no name, and has never had one.
  bool may_have_capability = false;       // If false, a write need not look for that xattr.
  std::atomic<std::uint32_t> version{0};  // Lets a Coordination tell whether `state` is current.
  InodeState state;
  RecordId last_record;
  RecordId shrink_record;  // The last that made the file shorter, unless it has grown since.

  std::atomic<std::uint64_t> granted_stripes{0};  // See RangeLocks.

  // Guarded by the lock of the inode's shard of the InodeCache.
  CachedInode* next_in_bucket = nullptr;
  CachedInode* next_idle = nullptr;
  std::uint64_t references = 0;
  bool is_hashed : 1 = false;
  bool is_shown : 1 = false;  // It has set its bit in the InodeBits.
  bool is_in_idle_list : 1 = false;
  bool was_used_again : 1 = false;  // Since the inode joined that list.

  // False until the inode's creation is published, and again once its last name and reference are
  // gone. Nobody can get a reference to an inode that is not live.
  std::atomic<bool> is_live{false};
  bool is_write_locked = false;  // For assertions.
  Lock lock;                     // Only a Coordination takes this.
};
// There is one for each inode that the kernel holds.
static_assert(sizeof(CachedInode) <= 168);

}  // namespace pmfuse
