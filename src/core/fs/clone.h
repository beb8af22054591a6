// Files that share pages. The rest of the core can be read without this.
//
// The map word of a shared page counts the links to it, and each of those has kSharedTag. Such a
// page never changes: a write replaces it by a copy, unless the count shows that no other link is
// left.
//
// A count may be too high but never too low, so a crash can only leak. It is raised at once, and
// flushed before the new link commits. It is lowered like any free, after the old link has gone.
//
// The first owner's link gets its tag without a record, while the two views of that file agree. The
// tag and the count may land in either order, since both are harmless until there is a second link:
// the ordinary word of a data page counts as 1.
#pragma once

#include "core/fs/transaction.h"

namespace pmfuse {

// Comes before a coffer shares pages. Throws Damage.
Result<> enable_sharing(Call& call);

// Gives that many consecutive links kSharedTag, and keeps their checksums. They point to written
// pages outside whole extents, in a locked file that has no record pending. The caller flushes
// them.
void tag_as_shared(const Pool& pool, Offset first_link, std::uint64_t count);

// For two write-locked files of which neither is mapped; they may be one. Has `to` share the pages
// of the first run in [from_offset, from_offset + bytes), as far as one record can. Returns how
// many bytes it has done, which is 0 if the first page must be copied. Both offsets are multiples
// of a page, and so is `bytes` unless the range reaches the end of both files.
Result<std::uint64_t> share_run(Call& call, CachedInode& from, FilePosition from_offset,
                                CachedInode& to, FilePosition to_offset, std::uint64_t bytes,
                                bool keep_times);

// Gives a write-locked file pages of its own for all that it shares in the range.
Result<> unshare_range(Call& call, CachedInode& file, FileRange range);

}  // namespace pmfuse
