// The rules for a mapped file: one whose pages a program reaches by their addresses, with no call.
// The rest of the core can be read without them.
//
// Nobody can take an address away from a program. So while a file has PmAttributes::kMapped:
//
//   No page is freed or moved. Where truncating or punching would free pages, they are zeroed.
//   No page is shared with another file.
//   Pages past the size stay written, so growing changes no link. It zeroes what it uncovers.
//   A new size is durable when its call returns, since the program may then store there and flush.
//
// Whoever sets the flag (volume/mapping/) frees those pages in the end.
//
// A file that has been mapped may lie in whole extents (format/layout.h), one for each chunk: the
// 2 MiB of the file that start at a multiple of 2 MiB. It stays there afterwards.
#pragma once

#include <vector>

#include "core/fs/call.h"
#include "core/structures/file_tree.h"

namespace pmfuse {

// A whole extent in which a file has more pages than this is worth keeping.
inline constexpr std::uint64_t kSparseChunkPagesMax = kPagesPerExtent / 2;

// The runs of a locked file that make up a range of whole pages.
std::vector<Run> runs_in(const Call& call, const CachedInode& file, FileRange range);
// Fills new pages from the file's old ones. Throws LostData.
void copy_pages(Draft& draft, const CachedInode& file, Offset to, Offset from, std::uint64_t bytes);

// A whole extent is freed only with its last page. So if the chunk with that byte has few pages
// left in one, this moves them to ordinary pages, as far as there are any to be had. The file is
// write-locked, and no program has its pages.
void leave_sparse_extent(Call& call, CachedInode& file, FilePosition position,
                         std::uint64_t pages_max = kSparseChunkPagesMax);

// For these two the file is mapped, and write-locked.

// Unlike any other punch this is an overwrite, of which a crash can leave a part.
Result<> punch_mapped(Call& call, CachedInode& file, FileRange range);

// Zeroes the written pages in a range past the size, as a mapping must show them. The size must be
// durable.
void zero_past_size(Call& call, const CachedInode& file, FileRange range);

}  // namespace pmfuse
