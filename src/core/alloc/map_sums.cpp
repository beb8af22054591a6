#include "core/alloc/map_sums.h"

#include "format/checksum.h"
#include "format/superblock.h"

namespace pmfuse {
namespace {

// Word by word, since another thread may be changing the map.
std::uint64_t sum_of_map(const Medium& medium, std::uint32_t extent) {
  std::array<std::uint64_t, kPagesPerExtent> map;
  for (std::uint64_t i = 0; i < map.size(); ++i)
    map[i] = medium.load(extent * kExtentBytes + 8 * i);
  return map_checksum(reinterpret_cast<const std::byte*>(map.data()), extent);
}

// True if no crash has left a stale sum. A writable mount has marked the coffer as unclean itself.
bool are_map_sums_current(const Pool& pool, bool is_read_only) {
  const Medium& medium = pool.medium();
  return medium.load(unclean_since_at(pool.coffer())) ==
         (is_read_only ? seal(0) : medium.load(epoch_at(pool.coffer())));
}

// The feature may have been turned on since the mount.
bool pool_has_checksums(const Pool& pool) {
  const Outcome<FoundSuperblock> now = find_superblock(pool.medium());
  return (now ? now->superblock : pool.superblock()).has(Feature::kChecksums);
}

}  // namespace

void verify_map(const Pool& pool, std::uint32_t extent, bool is_read_only) {
  const Medium& medium = pool.medium();
  const Offset map = extent * kExtentBytes;
  if (medium.is_lost(map, kPageBytes)) throw Damage{map, "media error"};
  const std::uint64_t first = medium.load(map);
  if (without_map_sum(first) != map_word(PageKind::kMap, pool.coffer()))
    throw Damage{map, "bad allocation map"};
  const std::uint64_t sum = (first & kMapSumMask) >> kMapSumShift;
  if (sum == 0 || !are_map_sums_current(pool, is_read_only)) return;
  // A thread that has changed the map meanwhile has dropped the sum first.
  if (sum_of_map(medium, extent) != sum && medium.load(map) == first)
    throw Damage{map, "bad checksum of an allocation map"};
}

bool store_map_sums(const Pool& pool) {
  if (!pool_has_checksums(pool)) return true;
  Medium& medium = pool.medium();
  const std::uint64_t bare = map_word(PageKind::kMap, pool.coffer());
  bool has_stored = false;
  for (std::uint32_t extent = pool.root_coffer(); extent < pool.extent_count(); ++extent) {
    const Offset map = extent * kExtentBytes;
    if (medium.is_lost(pool.owner_word_at(extent), 8) ||
        medium.load(pool.owner_word_at(extent)) != seal(pool.coffer()) ||
        !medium.probe(map, kPageBytes) || medium.load(map) != bare) {
      continue;
    }
    medium.store(map, bare | sum_of_map(medium, extent) << kMapSumShift);
    // All of it, since a draft that was dropped leaves its stores there unflushed.
    medium.flush(FlushSite::kMapSum, map, kPageBytes);
    has_stored = true;
  }
  // Without this fence, the clean mark could land beside the sum of an earlier mount.
  return !has_stored || medium.fence(FenceSite::kMapSum);
}

}  // namespace pmfuse
