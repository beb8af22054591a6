// What the flags of chattr(1) forbid, by ext4's rules. They bind everyone, root too, so unlike
// permissions they are applied by the engine itself, with the inode locked.
//
// An immutable inode does not change at all. An append-only file may grow, and an append-only
// directory may gain names. Both kinds are "protected": they keep their names, owner, mode, xattrs
// and times, and the content that they have.
//
// An inode of a snapshot is immutable for good, and refuses as a read-only file system does.
#pragma once

#include <fcntl.h>

#include "base/result.h"
#include "core/fs/types.h"

namespace pmfuse {

inline constexpr unsigned kProtectingFlags = PmAttributes::kImmutable | PmAttributes::kAppendOnly;
// What a new inode takes from its directory.
inline constexpr unsigned kInheritedFlags = PmAttributes::kNoDump | PmAttributes::kNoAtime;

inline bool is_in_snapshot(unsigned flags) { return (flags & PmAttributes::kSnapshot) != 0; }
inline bool is_immutable(unsigned flags) {
  return (flags & PmAttributes::kImmutable) != 0 || is_in_snapshot(flags);
}
inline bool is_protected(unsigned flags) {
  return (flags & kProtectingFlags) != 0 || is_in_snapshot(flags);
}

// For a change that only adds: a write, or a new name in a directory.
inline Result<> check_mutable(unsigned flags) {
  if (is_immutable(flags)) return refuse(is_in_snapshot(flags) ? EROFS : EPERM);
  return {};
}

// For a change that replaces or removes.
inline Result<> check_unprotected(unsigned flags) {
  if (is_protected(flags)) return refuse(is_in_snapshot(flags) ? EROFS : EPERM);
  return {};
}

// `mode` is that of fallocate(2).
inline Result<> check_may_allocate(unsigned flags, int mode) {
  return (mode & ~FALLOC_FL_KEEP_SIZE) == 0 ? check_mutable(flags) : check_unprotected(flags);
}

// The engine has no open files, so this rule is for its callers. It is what keeps writes at the end
// of an append-only file. As on ext4, an open from before the flag may still write anywhere.
inline Result<> check_may_open(unsigned flags, int open_flags) {
  if ((open_flags & (O_ACCMODE | O_TRUNC)) == O_RDONLY) return {};
  const bool only_appends = (open_flags & (O_APPEND | O_TRUNC)) == O_APPEND;
  return only_appends ? check_mutable(flags) : check_unprotected(flags);
}

}  // namespace pmfuse
