// A coffer's allocator of pages and cache lines. It does not know what they will hold.
//
// Taking and giving back change only DRAM: each CPU has free lists, which it refills from the
// coffer's FreeSpace in batches. The persister brings the maps up to date (alloc/maps.h).
//
// Lock order: one CPU's lock, then the shared lock, then the extent table's.
#pragma once

#include <span>

#include "alloc/free_space.h"
#include "base/locks.h"

namespace pmfuse {

class Allocator {
 public:
  struct Usage {
    std::uint64_t free_pages;
    std::uint64_t used_inodes;
  };

  Allocator(const Pool& pool, ExtentTable& table, CofferId coffer, unsigned cpus);

  // Each throws OutOfSpace only if no CPU has anything left.
  Allocation take_pages(std::uint64_t wanted);  // From 1 to `wanted`.
  Allocation take_slot(PageKind kind);
  // For objects that were never marked in a map, or are no longer.
  void give_back(std::span<const Allocation> allocations);

  // Call before unmarking an object: a map read after that would make it free twice.
  void load_map_of(Offset offset) {
    if (space_.state(offset / kExtentBytes) != FreeSpace::State::kReady) load_slowly(offset);
  }
  // Reads one more map ahead of need; false if none was left.
  bool load_next_map();

  // An extent must be claimed on the medium before its map is used.
  bool needs_claim(Offset offset) const {
    return space_.state(offset / kExtentBytes) == FreeSpace::State::kUnclaimed;
  }
  // False if the medium failed.
  [[nodiscard]] bool claim(std::span<const std::uint32_t> extents);

  // Reads all the maps, and empties the free lists, so that the answer is exact.
  Usage usage();

 private:
  struct alignas(kLineBytes) Cpu {
    Lock lock;
    std::int64_t inodes = 0;  // Taken less given back.
    std::array<Allocation, kHeadCount> pages;
    std::array<std::vector<Offset>, kSlotKindCount> slots;
  };

  Cpu& this_cpu();
  Allocation pop_pages(Cpu& cpu, Head head, std::uint64_t wanted);
  Allocation pop_slot(Cpu& cpu, PageKind kind);
  void refill_slots(Cpu& cpu, PageKind kind);
  void spill_slots(Cpu& cpu, PageKind kind, std::size_t keep);
  void empty_free_lists();
  void load_slowly(Offset offset);
  template <class Pop>
  Allocation take(const Pop& pop);

  Medium& medium_;
  ExtentTable& table_;
  const CofferId coffer_;
  std::vector<Cpu> cpus_;
  Lock claim_lock_;

  alignas(kLineBytes) Lock shared_lock_;
  FreeSpace space_;
};

}  // namespace pmfuse
