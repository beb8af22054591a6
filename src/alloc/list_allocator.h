// The allocator of a coffer that one process has to itself.
//
// Taking and giving back change only DRAM: each CPU has free lists, which it refills from the
// coffer's FreeSpace in batches. The persister brings the maps up to date (alloc/maps.h).
//
// Lock order: one CPU's lock, then the shared lock, then the extent table's.
#pragma once

#include <mutex>
#include <span>

#include "alloc/allocator.h"
#include "alloc/free_space.h"
#include "base/locks.h"

namespace pmfuse {

class ListAllocator final : public Allocator {
 public:
  ListAllocator(const Pool& pool, ExtentTable& table, unsigned cpus, bool separate_heads);

  Allocation take_pages(const Placement& placement, std::uint64_t wanted) override;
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

  Usage usage() override;
  Occupancy occupancy() override;
  std::optional<std::uint32_t> isolate_victim(VictimPolicy policy,
                                              std::span<const std::uint32_t> skipped) override;
  void end_isolation() override;
  std::vector<std::uint32_t> give_up_free_extents() override;
  std::uint64_t spare_pages() override;

 private:
  struct alignas(kLineBytes) Cpu {
    Lock lock;
    std::int64_t inodes = 0;  // Taken less given back.
    std::array<Allocation, kHeadCount> pages;
    Offset large_file = 0;  // Whose the run of the large head is.
    std::array<std::vector<Offset>, kSlotKindCount> slots;
  };

  Cpu& this_cpu();
  Allocation pop_pages(Cpu& cpu, const Placement& placement, std::uint64_t wanted);
  Allocation pop_slot(Cpu& cpu, PageKind kind);
  void refill_slots(Cpu& cpu, PageKind kind);
  void spill_slots(Cpu& cpu, PageKind kind, std::size_t keep);
  void empty_free_lists();
  std::unique_lock<Lock> lock_complete_space();
  void load_slowly(Offset offset);
  template <class Pop>
  Allocation take(const Pop& pop);

  Medium& medium_;
  ExtentTable& table_;
  const CofferId coffer_;
  const bool separate_heads_;
  std::vector<Cpu> cpus_;
  Lock claim_lock_;

  alignas(kLineBytes) Lock shared_lock_;
  FreeSpace space_;
};

}  // namespace pmfuse
