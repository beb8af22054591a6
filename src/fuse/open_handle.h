// The handle that the daemon gives an open file, and finds in every later request on it.
#pragma once

#include <fuse_lowlevel.h>

#include <cstdint>

namespace pmfuse {

// The open has O_SYNC or O_DSYNC. Only a WRITE says so itself.
inline constexpr std::uint64_t kSyncHandle = 1;
// The open had O_APPEND, whatever fcntl has done since.
inline constexpr std::uint64_t kAppendHandle = 2;

// The kernel never uses its page cache for the open's reads and writes, and will not map it shared.
inline constexpr std::uint64_t kUncachedHandle = 4;
// That is so because the file is mapped directly.
inline constexpr std::uint64_t kBypassHandle = 8;
// The open has changed the access time (early_reads.h). The kernel is told at the release: told at
// once, it would ask for the attributes in place of the READ that has been saved.
inline constexpr std::uint64_t kOldAccessTimeHandle = 16;
// The bits from here up count the opens, so that each has a handle of its own.
inline constexpr std::uint64_t kHandleStep = 32;

inline bool is_cached(const fuse_file_info& file) { return (file.fh & kUncachedHandle) == 0; }
inline bool is_sync(const fuse_file_info& file) { return (file.fh & kSyncHandle) != 0; }

// Of a READ or a WRITE: only one that bypasses the page cache names its caller's locks.
inline bool uses_page_cache(const fuse_file_info& file) { return file.lock_owner == 0; }

}  // namespace pmfuse
