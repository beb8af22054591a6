// A coffer's allocator of pages and cache lines. It does not know what they will hold.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/alloc/placement.h"

namespace pmfuse {

// One slot of a page, or consecutive data pages of one extent.
struct Allocation {
  Offset offset = 0;
  std::uint32_t count = 0;  // 1 for a slot.
  PageKind kind = PageKind::kData;

  // Any other extent starts with its map.
  bool is_whole_extent() const { return offset % kExtentBytes == 0; }
  static Allocation whole_extent(std::uint32_t extent) {
    return {extent * kExtentBytes, kPagesPerExtent};
  }
  std::uint64_t bytes() const {
    return kind == PageKind::kData ? count * kPageBytes : slot_bytes(kind);
  }
};

// For arrays with an element for each kind of slot.
inline constexpr std::size_t kSlotKindCount = 5;
constexpr std::size_t slot_kind_index(PageKind kind) {
  return static_cast<std::size_t>(kind) - static_cast<std::size_t>(PageKind::kInodes);
}
constexpr PageKind slot_kind_at(std::size_t index) {
  return static_cast<PageKind>(static_cast<std::size_t>(PageKind::kInodes) + index);
}

// Thrown when nothing is free. The transaction is dropped with no trace, and runs again once the
// pending frees are durable.
struct OutOfSpace {};

// What transactions and rounds use. The calls are in the order of an object's life.
class Allocator {
 public:
  virtual ~Allocator() = default;

  // Each throws OutOfSpace only if the coffer has nothing left, and can get no other extent.
  // `wanted` is at least 1, and so is the number of pages that come back.
  virtual Allocation take_pages(const Placement& placement, std::uint64_t wanted) = 0;
  virtual Allocation take_slot(PageKind kind) = 0;
  // Makes sure that the extents are the coffer's on the medium, so that objects may be marked in
  // their maps. False if the medium failed.
  [[nodiscard]] virtual bool claim(std::span<const std::uint32_t> extents) = 0;
  // For an object to which the durable view has lost a pointer. Returns true if that has changed
  // the object's map, which the caller then flushes and fences. Adds to `unused` what the caller
  // then passes to free(). Throws Damage.
  [[nodiscard]] virtual bool unmark(const Allocation& object, std::vector<Allocation>& unused) = 0;
  // Lets objects be taken again: those that were unmarked, or that were never published. A
  // whole extent goes back to the pool, which takes a fence.
  virtual void free(std::span<const Allocation> objects) = 0;
};

// The same space, seen as whole extents: what statfs, reclaim and the cleaner use.
class SpaceManager {
 public:
  // Of the extents that the coffer has.
  struct Usage {
    std::uint64_t free_pages;
    std::uint64_t used_inodes;
  };

  virtual ~SpaceManager() = default;

  // Reads and checks the map of an extent, unless that has been done. Throws Damage.
  virtual void load_map(std::uint32_t extent) = 0;
  // Reads one more map ahead of need; false if none was left.
  virtual bool load_next_map() = 0;

  // Both are exact, whatever that costs.
  virtual Usage usage() = 0;
  virtual Occupancy occupancy() = 0;
  // The pages of the extents that are wholly free.
  virtual std::uint64_t spare_pages() = 0;

  // For the cleaner, one thread at a time.

  // Chooses an extent that is worth emptying, the victim, and hands out no more of it. The
  // isolation ends by itself if a writer has nowhere else to go.
  virtual std::optional<std::uint32_t> isolate_victim(VictimPolicy policy,
                                                      std::span<const std::uint32_t> skipped) = 0;
  // The same for a given extent. False unless it holds only data, which fits the others' holes.
  virtual bool isolate(std::uint32_t extent) = 0;
  virtual void end_isolation() = 0;
  // Forgets the extents in which nothing is taken or marked. The caller releases them in the table.
  virtual std::vector<std::uint32_t> give_up_free_extents() = 0;
};

}  // namespace pmfuse
