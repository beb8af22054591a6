// The latest side of allocation: which of a coffer's pages and slots are free, and which to use
// next.
//
// FreeSpace is a cache of the maps, less what operations have taken and the persister has not yet
// marked. A map is read when its extent is first needed, so mounting reads none.
//
// free_space.cpp keeps the books, heads.cpp chooses the extents to fill, and victims.cpp those to
// empty. Not thread-safe: ListAllocator's space lock guards all but state() and set_claimed().
#pragma once

#include <atomic>
#include <span>

#include "core/alloc/allocator.h"
#include "core/alloc/extent_index.h"
#include "core/alloc/extent_table.h"

namespace pmfuse {

// Some free slots of one page.
struct FreeSlots {
  Offset page;
  std::uint64_t bits;
};

class FreeSpace {
 public:
  enum class State : std::uint8_t {
    kForeign,    // Not the coffer's.
    kUnloaded,   // Its map has not been read.
    kUnclaimed,  // The coffer's in the latest view alone.
    kReady,
  };

  FreeSpace(const Pool& pool, ExtentTable& table, bool separate_heads, bool is_read_only);

  // Consecutive pages, or none if the coffer is full: up to `wanted`, or up to `batch` where that
  // wastes no hole. Those of the metadata head are for slots, and must come back under that head.
  Allocation take_pages(const Placement& placement, std::uint64_t wanted, std::uint64_t batch = 0);
  void give_pages(Offset offset, std::uint64_t count, Head head = Head::kWarm);
  // The free slots of a page that is partly in use, if there is one.
  std::optional<FreeSlots> take_slots(PageKind kind);
  void give_slots(PageKind kind, FreeSlots slots);

  State state(std::uint64_t extent) const {
    return states_[extent].load(std::memory_order_acquire);
  }
  void set_claimed(std::uint64_t extent) { states_[extent] = State::kReady; }
  // A damaged map throws, and its extent then counts as full.
  void load(std::uint32_t extent);
  // Loads some extent; false if none was left.
  bool load_next();

  // The calls below see only the extents that are loaded.

  std::uint64_t free_pages() const { return index_.free_pages(); }
  std::uint64_t inodes_when_loaded() const { return inodes_when_loaded_; }
  std::uint64_t clean_pages() const;
  Occupancy occupancy() const;

  // See SpaceManager.
  std::optional<std::uint32_t> isolate_victim(VictimPolicy policy,
                                              std::span<const std::uint32_t> skipped);
  bool isolate(std::uint32_t extent);
  void end_isolation();
  // Forgets the clean extents, which the caller then releases in the table.
  std::vector<std::uint32_t> give_up_clean();

 private:
  using Choice = std::optional<std::uint32_t>;
  static constexpr std::array kDataHeads = {Head::kHot, Head::kWarm, Head::kCold, Head::kLarge};

  struct Victim {
    std::uint32_t extent;
    bool may_take_clean;  // For its pages.
  };

  Choice extent_for(const Placement& placement, std::uint64_t wanted);
  Choice choose_for_metadata();
  Choice choose_for_data(Head head, std::uint64_t wanted);
  Choice choose_for_large_file(Offset inode);
  Choice choose_for_move();
  Choice choose_holes(Head head, std::uint64_t wanted) const;
  Choice choose_clean(Head head);
  bool has_clean_beyond(std::uint64_t share) const;
  bool is_under_head(std::uint32_t extent) const;
  void lift_heads_from(std::uint32_t extent);
  void end_large_file(std::uint32_t extent);

  void set_victim(std::uint32_t extent, bool may_take_clean);
  bool fits_other_holes(std::uint32_t extent) const;
  Choice greedy_victim(std::span<const std::uint32_t> skipped) const;
  Choice cost_benefit_victim(std::span<const std::uint32_t> skipped) const;
  std::uint64_t data_holes() const;
  std::uint64_t abandoned_holes() const;
  void signal_cleaner() const;

  using Map = std::array<std::uint64_t, kPagesPerExtent>;
  Map read_map(std::uint32_t extent);
  Choice take_new_extent();
  unsigned insert_usable(PageSet& set, Offset offset, unsigned count) const;
  bool is_usable(Offset page) const;
  std::unordered_map<Offset, std::uint64_t>& partial_pages(PageKind kind);

  const Pool& pool_;
  ExtentTable& table_;
  const bool separate_heads_;
  const bool is_read_only_;
  ZeroedArray<std::atomic<State>> states_;
  std::vector<std::uint32_t> unloaded_;
  ExtentIndex index_;
  // The extent that each head, and each large file, is filling. A head that fills holes has none.
  std::array<Choice, index_of(Head::kLarge)> heads_;
  std::unordered_map<Offset, std::uint32_t> large_files_;
  std::optional<Victim> victim_;
  std::array<std::unordered_map<Offset, std::uint64_t>, kSlotKindCount> partial_pages_;
  std::uint64_t inodes_when_loaded_ = 0;
};

}  // namespace pmfuse
