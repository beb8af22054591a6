// The allocator of a coffer that one process has to itself.
//
// Taking and giving back change only DRAM: each CPU has free lists, which it refills from the
// coffer's FreeSpace in batches. The persister brings the maps up to date (alloc/maps.h).
//
// Lock order: one CPU's lock, then the shared lock, then the extent table's.
#pragma once

#include <span>

#include "alloc/allocator.h"
#include "alloc/free_space.h"
#include "base/locks.h"

namespace pmfuse {

class ListAllocator final : public Allocator {
 public:
  ListAllocator(const Pool& pool, ExtentTable& table, unsigned cpus);

  Allocation take_pages(std::uint64_t wanted) override;
  Allocation take_slot(PageKind kind) override;
  void give_back(std::span<const Allocation> allocations) override;

  void load_map_of(Offset offset) override {
    if (space_.state(extent_of(offset)) != FreeSpace::State::kReady) load_slowly(offset);
  }
  bool load_next_map() override;
  bool needs_claim(Offset offset) const override {
    return space_.state(extent_of(offset)) == FreeSpace::State::kUnclaimed;
  }
  bool claim(std::span<const std::uint32_t> extents) override;
  // Reads all the maps, and empties the free lists.
  Usage usage() override;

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
