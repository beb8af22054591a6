// Moving the data out of one extent, which the allocator has isolated (cleaner.h).
//
// A move is an operation like any other: with the inode locked it copies pages, points the tree at
// the copies and frees the old ones, in one record. So readers see the same bytes throughout, and a
// crash leaves the old pages or the new. No attribute changes, not even a time.
//
// The map names each page's owner, but it shows the durable view. So it serves only as a hint, and
// a page moves only if the owner's latest view points to it. Shared pages have no owner, and
// take more work (shared_pages.h).
//
// It never waits long for an inode's lock, so its caller may hold inode locks of another coffer.
#pragma once

#include "core/fs/call.h"

namespace pmfuse {

struct Relocation {
  std::uint64_t moved_pages = 0;
  bool had_pages = false;      // Going by the map.
  bool met_busy_file = false;  // Trying again may help.
};

// Stops early at a busy file, or once there is no room or the isolation has ended. The old pages
// are free when the records are durable. Throws Damage.
Relocation move_pages(Call& call, std::uint32_t extent);

// Moves those of the pages, at most ContentEditor::kStepPages, that a write-locked file has from
// `index` on, and returns how many. Throws OutOfSpace and LostData.
std::uint64_t move_file_pages(Call& call, CachedInode& file, std::uint64_t index,
                              const Allocation& pages);

}  // namespace pmfuse
