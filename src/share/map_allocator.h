// The allocator of a direct coffer. Free lists would die with their process, so there are none: a
// thread takes an object by a compare-and-store in the map itself, which then is both views.
//
// Each seat sweeps one extent at a time for each class of object, so seats seldom meet. Whoever
// frees something leaves a hint for its extent, and a sweep that ends goes on where there is one.
// A mark that no commit follows is a leak, which reclaim finds. An unmark is never flushed.
#pragma once

#include <functional>

#include "alloc/allocator.h"
#include "alloc/census.h"
#include "base/locks.h"
#include "share/sharing.h"

namespace pmfuse {

// For the daemon, one thread at a time: lists an extent that the coffer has claimed.
void list_extent(const SharedBlock& block, std::uint32_t extent);
// Sends every class to look in every extent once more.
void hint_everywhere(const SharedBlock& block);

// The calling thread has a seat.
class MapAllocator final : public Allocator {
 public:
  MapAllocator(const Sharing& sharing, Census& census, bool separate_heads,
               std::function<void(const Damage&)> report)
      : sharing_(sharing),
        block_(sharing.block),
        medium_(sharing.pool.medium()),
        census_(census),
        separate_heads_(separate_heads),
        report_(std::move(report)) {}

  Allocation take_pages(const Placement& placement, std::uint64_t wanted) override;
  Allocation take_slot(PageKind kind) override;
  // Unmarks them, so they may be taken again at once.
  void give_back(std::span<const Allocation> allocations) override;

  void load_map_of(Offset /*offset*/) override {}
  bool load_next_map() override { return false; }
  bool needs_claim(Offset /*offset*/) const override { return false; }
  bool claim(std::span<const std::uint32_t> /*extents*/) override { return true; }

  Usage usage() override;
  Occupancy occupancy() override;

  // Only while no client is attached, since a client keeps its extents mapped.
  std::optional<std::uint32_t> isolate_victim(VictimPolicy policy,
                                              std::span<const std::uint32_t> skipped) override;
  void end_isolation() override { victim_ = 0; }
  std::vector<std::uint32_t> give_up_free_extents() override;
  std::uint64_t spare_pages() override;

 private:
  struct Request {
    PageKind kind;
    std::uint64_t count;
    unsigned space_class;
    bool is_move;
  };
  struct Tally {
    std::uint32_t extent;
    std::uint64_t live_pages = 0;
    std::uint64_t free_pages = 0;
    std::uint64_t inodes = 0;
    bool has_metadata = false;
  };

  Allocation take(const Request& request);
  Allocation sweep(Offset& cursor, const Request& request);
  Allocation sweep_from_start(std::uint32_t extent, Offset& cursor, const Request& request);
  bool try_mark(Offset page, PageKind kind, Offset& taken);
  std::optional<std::uint32_t> take_hint(unsigned space_class);
  bool is_usable(Offset page) const;
  void check_map(std::uint32_t extent) const;
  // The list is locked.
  std::vector<Tally> tallies() const;

  const Sharing& sharing_;
  const SharedBlock& block_;
  Medium& medium_;
  Census& census_;
  const bool separate_heads_;  // Of data; metadata keeps apart in any case.
  const std::function<void(const Damage&)> report_;

  // Held shared by the daemon's threads while they rely on the list of extents.
  mutable Lock list_lock_;
  std::atomic<std::uint32_t> victim_{0};
};

}  // namespace pmfuse
