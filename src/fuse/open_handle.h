// The handle that the daemon gives an open file, and finds in every later request on it.
#pragma once

#include <fuse_lowlevel.h>

#include <cstdint>

namespace pmfuse {

// The open has O_SYNC or O_DSYNC. Only a WRITE says so itself.
inline constexpr std::uint64_t kSyncHandle = 1;
// The open had O_APPEND, whatever fcntl has done since.
inline constexpr std::uint64_t kAppendHandle = 2;

inline bool is_sync(const fuse_file_info& file) { return (file.fh & kSyncHandle) != 0; }

// Of a READ or a WRITE: only one that bypasses the page cache names its caller's locks.
inline bool uses_page_cache(const fuse_file_info& file) { return file.lock_owner == 0; }

}  // namespace pmfuse
