#include "core/alloc/maps.h"

namespace pmfuse {

void mark_allocated(Medium& medium, const Allocation& allocation, Offset inode,
                    std::uint64_t page_index) {
  if (allocation.is_whole_extent()) return;  // The extent table has had it since it was taken.
  const Offset at = map_offset_of(allocation);
  if (allocation.kind == PageKind::kData) {
    for (std::uint64_t i = 0; i < allocation.count; ++i) {
      medium.store(at + 8 * i, map_word(PageKind::kData, data_detail(inode, page_index + i)));
    }
    return;
  }
  const std::uint64_t added =
      map_word(allocation.kind, slot_bit(allocation.kind, allocation.offset));
  std::uint64_t word = medium.load(at);
  while (!medium.compare_and_store(at, word, word | added)) {
  }
}

void mark_free(Medium& medium, const Allocation& allocation) {
  const Offset at = map_offset_of(allocation);
  if (allocation.kind == PageKind::kData) {
    for (Offset page = at; page < at + map_bytes_of(allocation); page += 8) {
      if (kind_of(medium.load(page)) != PageKind::kData)
        throw Damage{page, "a data page is not in its map"};
      medium.store(page, 0);
    }
    return;
  }
  const std::uint64_t bit = slot_bit(allocation.kind, allocation.offset);
  std::uint64_t word = medium.load(at);
  do {
    if (kind_of(word) != allocation.kind || (detail_of(word) & bit) == 0)
      throw Damage{at, "an object is not in its map"};
    // The page goes with its last slot.
  } while (!medium.compare_and_store(at, word, detail_of(word) == bit ? 0 : word & ~bit));
}

bool is_allocated_inode(const Pool& pool, Offset offset) {
  // Until an extent is claimed, its map is whatever was there before.
  return pool.can_hold(offset, kInodeBytes) &&
         pool.unseal(owner_word_at(extent_of(offset))) == pool.coffer() &&
         is_marked_inode(pool, offset);
}

bool is_marked_inode(const Pool& pool, Offset offset) {
  if (!pool.can_hold(offset, kInodeBytes)) return false;
  pool.check_readable(map_word_at(offset), 8);
  const std::uint64_t word = pool.medium().load(map_word_at(offset));
  // The extent may have changed hands just now.
  return kind_of(word) == PageKind::kInodes && (word & slot_bit(PageKind::kInodes, offset)) != 0 &&
         pool.can_hold(offset, kInodeBytes);
}

}  // namespace pmfuse
