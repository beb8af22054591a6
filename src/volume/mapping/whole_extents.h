// Moving a chunk (core/fs/mapped.h) into a whole extent. Like the cleaner's moves, that writes new
// pages and then switches the links, so a crash leaves the same bytes in the old place or the new.
#pragma once

#include "core/fs/mapped.h"
#include "core/fs/transaction.h"
#include "volume/volume.h"

namespace pmfuse {

// Runs `work` in a call of its own, with the file locked.
template <LockMode kMode, class Work>
std::invoke_result_t<Work, Call&, CachedInode&> with_locked_file(Volume& volume, Ino ino,
                                                                 const Work& work) {
  Call call = PMFUSE_TRY(volume.begin_call(ino, Operation::kAllocate));
  try {
    const Pin file = PMFUSE_TRY(call.pin_file(ino));
    const InodeLock<kMode> lock(call, *file);
    return work(call, *file);
  } catch (...) {
    return call.fail();
  }
}

// The file is write-locked, and no program has the chunk's pages. Afterwards all 512 are written.
// False if the pool has no free extent for it. `wanted` is how many chunks are still to come, this
// one included.
Result<bool> move_into_whole_extent(Call& call, CachedInode& file, FileRange chunk,
                                    std::uint64_t wanted);

// Has this coffer's cleaner, or else another's, give an extent back to the pool. False if none can.
// The caller must not be in a call.
bool free_an_extent(Volume& volume, CofferId id);
// The same from the other coffers alone, which is what gives this one more space.
bool free_an_extent_of_another(Volume& volume, CofferId id);
// The same for one particular extent of this coffer, which may stay. False if a client could not be
// halted, which takes long to find out.
bool try_to_free_extent(Volume& volume, CofferId id, std::uint32_t extent);

}  // namespace pmfuse
