// A coffer's allocator of pages and cache lines. It does not know what they will hold.
#pragma once

#include <span>

#include "alloc/allocation.h"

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
  virtual Allocation take_pages(std::uint64_t wanted) = 0;  // From 1 to `wanted`.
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
};

}  // namespace pmfuse
