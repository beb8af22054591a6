// A new coffer's home extent: its map, its header, idle intent slots and an empty root directory.
#pragma once

#include "format/objects.h"

namespace pmfuse {

// Stores and flushes it, and leaves the fence to the caller. The root's birth time is its change
// time.
void write_home(Medium& medium, FlushSite site, CofferId id, const PmCoffer& header,
                const PmAttributes& root_attributes, std::uint64_t root_generation);

}  // namespace pmfuse
