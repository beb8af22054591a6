// Turning a coffer's checksums on or off while it is in use.
//
// The coffer's header says what new files get, and changes first (CofferAdmin::set_coffer). Then
// each older file follows by itself. Any mix of checked and unchecked files is sound, so the work
// can stop, or crash, at any point. It takes no space and changes no times.
#pragma once

#include "volume/scrub/walk.h"

namespace pmfuse {

// Brings every file and symlink in line with the header, and persists the records. Fails as
// InodeWalk::run() does, or with EROFS.
Result<> convert_files(Volume& volume, CofferId id, WalkProgress& progress);

// Of the inodes, only these have content that a checksum could cover.
inline bool can_have_sums(const CachedInode& inode) {
  return inode.type == S_IFREG || inode.type == S_IFLNK;
}

// Makes a write-locked file a checked one, and works out the sums that a range of it lacks. Returns
// how many those were.
std::uint64_t complete_sums(Call& call, CachedInode& file, FileRange range);

}  // namespace pmfuse
