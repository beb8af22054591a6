// A coffer's allocator of pages and cache lines. It does not know what they will hold.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "alloc/allocation.h"
#include "alloc/occupancy.h"

namespace pmfuse {

class Allocator {
 public:
  // Of the extents that the coffer has.
  struct Usage {
    std::uint64_t free_pages;
    std::uint64_t used_inodes;
  };

  Allocator() = default;
  virtual ~Allocator() = default;
  Allocator(const Allocator&) = delete;
  Allocator& operator=(const Allocator&) = delete;

  // Each throws OutOfSpace only if the coffer has nothing left, and can get no other extent.
  virtual Allocation take_pages(const Placement& placement,
                                std::uint64_t wanted) = 0;  // 1 or more.
  virtual Allocation take_slot(PageKind kind) = 0;
  // For objects that no round has marked in a map, or that one has unmarked.
  virtual void give_back(std::span<const Allocation> allocations) = 0;

  // Call before unmarking an object: a map read after that would make it free twice.
  virtual void load_map_of(Offset offset) = 0;
  // Reads one more map ahead of need; false if none was left.
  virtual bool load_next_map() = 0;

  // An extent must be claimed on the medium before its map is used.
  virtual bool needs_claim(Offset offset) const = 0;
  // False if the medium failed.
  [[nodiscard]] virtual bool claim(std::span<const std::uint32_t> extents) = 0;

  // Exact, whatever that costs.
  virtual Usage usage() = 0;
  virtual Occupancy occupancy() = 0;

  // For the cleaner (engine/cleaning.h), one thread at a time. By default there is nothing to
  // clean.

  // Chooses an extent that is worth emptying, and hands out no more of it. The isolation ends by
  // itself if a writer has nowhere else to go.
  virtual std::optional<std::uint32_t> isolate_victim(VictimPolicy /*policy*/,
                                                      std::span<const std::uint32_t> /*skipped*/) {
    return std::nullopt;
  }
  virtual void end_isolation() {}
  // Forgets the extents in which nothing is taken or marked. The caller releases them in the table.
  virtual std::vector<std::uint32_t> give_up_free_extents() { return {}; }
  // The pages in those. Any thread may ask.
  virtual std::uint64_t spare_pages() { return 0; }
};

}  // namespace pmfuse
