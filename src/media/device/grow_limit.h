// How far a mounted pool file can grow.
//
// The mapping never moves, and nor does any table by extent or by inode, in the daemon or in its
// clients. All are laid out at the mount for the largest size, and take memory only where they are
// used. So a pool grows with nobody waiting, and the price is address space. A client's addresses
// are its program's, so it may settle for a smaller size, its reach, which then bounds the pool.
#pragma once

#include "media/device/pool_file.h"

namespace pmfuse {

// Limits are rounded up to this, which gives a bitmap of inodes whole pages.
inline constexpr std::uint64_t kGrowLimitStep = 16 << 20;

// Both give less where this process is short of addresses, down to the file's size.

// Enough to fill the machine's memory, or for eight times the present size.
std::uint64_t wanted_reach(const PoolFile& file);
// The same, or enough to fill the file system under the file.
std::uint64_t default_grow_limit(const PoolFile& file);

}  // namespace pmfuse
