// The allocator of a coffer that one process has to itself.
//
// Taking and freeing change only DRAM: each CPU has free lists, which it refills from the
// coffer's FreeSpace in batches. The persister brings the maps up to date (core/alloc/maps.h).
//
// Lock order: one CPU's lock, then the space lock, then the extent table's.
#pragma once

#include <memory>
#include <span>

#include "base/locks.h"
#include "core/alloc/allocator.h"
#include "core/alloc/free_space.h"

namespace pmfuse {

class ListAllocator final : public Allocator, public SpaceManager {
 public:
  ListAllocator(const Pool& pool, ExtentTable& table, unsigned cpus, bool separate_heads,
                bool is_read_only);

  // Starts afresh from the maps, after another allocator has changed them. Nothing may be taken and
  // not yet marked. Returns the old books, which may take a while to destroy.
  std::unique_ptr<FreeSpace> reload();

  Allocation take_pages(const Placement& placement, std::uint64_t wanted) override;
  Allocation take_slot(PageKind kind) override;
  bool claim(std::span<const std::uint32_t> extents) override;
  bool unmark(const Allocation& object, std::vector<Allocation>& unused) override;
  void free(std::span<const Allocation> objects) override;

  void load_map(std::uint32_t extent) override;
  bool load_next_map() override;
  Usage usage() override;
  Occupancy occupancy() override;
  std::uint64_t spare_pages() override;
  std::optional<std::uint32_t> isolate_victim(VictimPolicy policy,
                                              std::span<const std::uint32_t> skipped) override;
  bool isolate(std::uint32_t extent) override;
  void end_isolation() override;
  std::vector<std::uint32_t> give_up_free_extents() override;

 private:
  struct alignas(kLineBytes) Cpu {
    Lock lock;
    std::int64_t inodes ABSL_GUARDED_BY(lock) = 0;  // Taken less freed.
    std::array<Allocation, kHeadCount> pages ABSL_GUARDED_BY(lock);
    Offset large_file ABSL_GUARDED_BY(lock) = 0;  // The inode that the large head's pages are for.
    std::array<std::vector<Offset>, kSlotKindCount> slots ABSL_GUARDED_BY(lock);
  };

  Cpu& this_cpu();
  template <class Pop>
  Allocation take(const Pop& pop);
  Allocation pop_pages(Cpu& cpu, const Placement& placement, std::uint64_t wanted)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(cpu.lock);
  Allocation pop_slot(Cpu& cpu, PageKind kind) ABSL_EXCLUSIVE_LOCKS_REQUIRED(cpu.lock);
  void refill_slots(Cpu& cpu, PageKind kind) ABSL_EXCLUSIVE_LOCKS_REQUIRED(cpu.lock);
  void spill_slots(Cpu& cpu, PageKind kind, std::size_t keep)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(cpu.lock);
  void release_whole_extents(std::span<const Allocation> objects);
  void empty_free_lists() ABSL_LOCKS_EXCLUDED(space_lock_);
  void complete_space() ABSL_LOCKS_EXCLUDED(space_lock_);
  // An extent's state is atomic, and needs no lock.
  FreeSpace::State state_of(std::uint32_t extent) const ABSL_NO_THREAD_SAFETY_ANALYSIS {
    return space_->state(extent);
  }
  void set_claimed(std::uint32_t extent) ABSL_NO_THREAD_SAFETY_ANALYSIS {
    space_->set_claimed(extent);
  }

  const Pool& pool_;
  Medium& medium_;
  ExtentTable& table_;
  const CofferId coffer_;
  const bool separate_heads_;
  const bool is_read_only_;
  std::vector<Cpu> cpus_;
  Lock claim_lock_;  // Lets one thread at a time claim extents, or release whole ones.

  alignas(kLineBytes) Lock space_lock_;
  std::unique_ptr<FreeSpace> space_ ABSL_GUARDED_BY(space_lock_);
};

}  // namespace pmfuse
