// Which pages of a file are shared (core/fs/clone.h), for those who must know beforehand that
// writing there takes space.
#pragma once

#include <vector>

#include "core/fs/call.h"

namespace pmfuse {

class Volume;

// The parts of the range, in whole pages, that a write would have to copy. The file is locked.
std::vector<FileRange> shared_parts(const Call& call, const CachedInode& file, FileRange range);
Result<std::vector<FileRange>> find_shared_parts(Volume& volume, Ino file, FileRange range);
// Also true if that cannot be told.
bool has_shared_pages(Volume& volume, Ino file, FileRange range);

// ENOSPC or EDQUOT, for a file whose coffer is short of space. A quota is to blame if it is tighter
// than the pool.
int lack_of_space(Volume& volume, Ino file);

}  // namespace pmfuse
