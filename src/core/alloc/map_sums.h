// The checksums of the maps. The rest of the core can be read without this.
//
// A map word that wrongly says "free" would give one page to two files. A sum that was kept up to
// date would cost every allocation a second atomic word, so a map has one only while it is at rest:
// a clean unmount stores it in the map's first word, and the first change to the map drops it.
//
// The drop is not flushed. So a sum means nothing after a crash, until reclaim has dropped them
// all.
#pragma once

#include "format/pool.h"

namespace pmfuse {

// Throws Damage if the map of a claimed extent is not the coffer's, or fails its checksum. Comes
// before anyone trusts the map or first changes it.
void verify_map(const Pool& pool, std::uint32_t extent, bool is_read_only = false);

// Comes before each change to the map that describes `offset`.
inline void drop_map_sum(Medium& medium, Offset offset) {
  const Offset map = extent_of(offset) * kExtentBytes;
  if (std::uint64_t word = medium.load(map); word != without_map_sum(word)) [[unlikely]]
    medium.compare_and_store(map, word, without_map_sum(word));
}

// Durably gives a sum to each of the coffer's maps that has none, if the pool has checksums. The
// coffer is about to be marked clean. False if the medium failed.
[[nodiscard]] bool store_map_sums(const Pool& pool);

}  // namespace pmfuse
