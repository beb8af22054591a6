#include "core/alloc/maps.h"

#include "core/alloc/map_sums.h"

namespace pmfuse {

void mark_allocated(Medium& medium, const Allocation& allocation, Offset inode,
                    std::uint64_t page_index) {
  if (allocation.is_whole_extent()) return;  // The extent table has had it since it was taken.
  drop_map_sum(medium, allocation.offset);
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

namespace {

std::uint64_t checked_count(Offset at, std::uint64_t word) {
  const std::uint64_t count = share_count_of(word);
  if (count == 0) throw Damage{at, "a data page is not in its map"};
  return count;
}

// False if the page has only one pointer, and then nothing has changed.
bool lower_count(Medium& medium, Offset at) {
  for (std::uint64_t word = medium.load(at); share_count_of(word) > 1;) {
    if (medium.compare_and_store(at, word, shared_word(share_count_of(word) - 1))) return true;
  }
  return false;
}

// Whoever has a page's only pointer is alone in changing its word, so these two then need no atomic
// step.

// True if the page is now free.
bool drop_pointer(Medium& medium, Offset at) {
  if (lower_count(medium, at)) return false;
  checked_count(at, medium.load(at));
  medium.store(at, 0);
  return true;
}

// False if the count is at its limit.
bool add_pointer(Medium& medium, Offset at) {
  std::uint64_t word = medium.load(at);
  if (share_count_of(word) == 1) {
    medium.store(at, shared_word(2));
    return true;
  }
  while (share_count_of(word) < kShareCountMax) {
    if (medium.compare_and_store(at, word, shared_word(share_count_of(word) + 1))) return true;
  }
  return false;
}

}  // namespace

std::uint32_t mark_shared(const Pool& pool, const Allocation& pages) {
  Medium& medium = pool.medium();
  verify_map(pool, extent_of(pages.offset));
  drop_map_sum(medium, pages.offset);
  const Offset at = map_offset_of(pages);
  for (std::uint64_t i = 0; i < pages.count; ++i)
    checked_count(at + 8 * i, medium.load(at + 8 * i));
  std::uint32_t raised = 0;
  while (raised < pages.count && add_pointer(medium, at + 8ULL * raised)) ++raised;
  return raised;
}

void unmark_shared(Medium& medium, const Allocation& pages) {
  for (std::uint64_t i = 0; i < pages.count; ++i) lower_count(medium, map_offset_of(pages) + 8 * i);
  // The higher counts may have landed. A failed medium fails every later round.
  medium.flush(FlushSite::kUndoneShare, map_offset_of(pages), map_bytes_of(pages));
  std::ignore = medium.fence(FenceSite::kUndoneShare);
}

void mark_free(Medium& medium, const Allocation& allocation,
               absl::FunctionRef<void(const Allocation&)> on_free) {
  drop_map_sum(medium, allocation.offset);
  const Offset at = map_offset_of(allocation);
  if (allocation.kind == PageKind::kData) {
    for (std::uint32_t first = 0, end = 0; first < allocation.count; first = ++end) {
      while (end < allocation.count && drop_pointer(medium, at + 8ULL * end)) ++end;
      if (end != first) on_free({allocation.offset + first * kPageBytes, end - first});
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
  on_free(allocation);
}

bool is_valid_map_word(std::uint64_t word) {
  const PageKind kind = kind_of(word);
  if (has_slots(kind)) return detail_of(word) != 0 && (detail_of(word) & ~all_slots(kind)) == 0;
  return word == 0 || word == map_word(PageKind::kReserved) || share_count_of(word) != 0;
}

void verify_marked(const Medium& medium, const Allocation& object) {
  const Offset first = map_offset_of(object);
  for (Offset at = first; at < first + map_bytes_of(object); at += 8) {
    const std::uint64_t word = medium.load(at);
    if (object.kind == PageKind::kData) {
      checked_count(at, word);
    } else if (kind_of(word) != object.kind || (word & slot_bit(object.kind, object.offset)) == 0) {
      throw Damage{at, "an object is not in its map"};
    }
  }
}

bool is_allocated_inode(const Pool& pool, Offset offset) {
  // Until an extent is claimed, its map is whatever was there before.
  return pool.can_hold(offset, kInodeBytes) &&
         pool.unseal(pool.owner_word_at(extent_of(offset))) == pool.coffer() &&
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
