// How far a mounted pool file can grow.
//
// The mapping never moves, and nor does any table by extent or by inode, in the daemon or in its
// clients. All are laid out at the mount for the largest size, and take memory only where they are
// used. So a pool grows with nobody waiting, and the price is address space.
#pragma once

#include "media/device/pool_file.h"

namespace pmfuse {

// Enough to fill the file system under the file or the machine's memory, or for eight times the
// present size. It adds no more than 2 TiB or the present size, and less where addresses are
// scarce.
std::uint64_t default_grow_limit(const PoolFile& file);

}  // namespace pmfuse
