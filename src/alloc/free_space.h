// The latest side of allocation: which of a coffer's pages and slots are free.
//
// It is a cache of the maps, less what operations have taken and the persister has not yet marked.
// A map is read when its extent is first needed, so mounting reads none.
//
// Not thread-safe: the Allocator's shared lock guards all but state().
#pragma once

#include <atomic>
#include <memory>
#include <set>
#include <unordered_map>

#include "alloc/allocation.h"
#include "alloc/extent_table.h"

namespace pmfuse {

// Each head fills an extent of its own while there are clean ones, so that small long-lived
// objects do not pin the extents that file data passes through.
enum class Head : std::uint8_t { kMetadata, kData };
inline constexpr std::size_t kHeadCount = 2;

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

  FreeSpace(const Pool& pool, ExtentTable& table, CofferId coffer);

  // From 1 to `wanted` consecutive pages, or none if the pool is full.
  Allocation take_pages(Head head, std::uint64_t wanted);
  void give_pages(Offset offset, std::uint64_t count);
  // The free slots of a page that is partly in use, if there is one.
  std::optional<FreeSlots> take_slots(PageKind kind);
  void give_slots(PageKind kind, FreeSlots slots);

  State state(std::uint64_t extent) const {
    return extents_[extent].state.load(std::memory_order_acquire);
  }
  void set_claimed(std::uint64_t extent) { extents_[extent].state = State::kReady; }
  // A damaged map throws, and its extent then counts as full.
  void load(std::uint32_t extent);
  // Loads some extent; false if none was left.
  bool load_next();

  // These count loaded extents alone.
  std::uint64_t free_pages() const { return free_pages_; }
  std::uint64_t inodes_when_loaded() const { return inodes_when_loaded_; }

 private:
  struct Extent {
    std::array<std::uint64_t, kPagesPerExtent / 64> free{};  // A bit for each page.
    std::uint16_t free_count = 0;
    std::uint16_t usable_count = 0;
    std::atomic<State> state{State::kForeign};
  };

  std::optional<std::uint32_t> choose_extent();
  std::optional<std::uint32_t> take_new_extent();
  bool is_usable(Offset page) const;
  void add_free(std::uint32_t extent, int pages);
  std::unordered_map<Offset, std::uint64_t>& partial_pages(PageKind kind);

  const Pool& pool_;
  ExtentTable& table_;
  const CofferId coffer_;
  std::vector<Extent> extents_;
  std::vector<std::uint32_t> unloaded_;
  std::set<std::uint32_t> clean_;  // Wholly free.
  std::set<std::uint32_t> holed_;  // Partly free.
  std::array<std::uint32_t, kHeadCount> heads_{};
  std::array<std::unordered_map<Offset, std::uint64_t>, kSlotKindCount> partial_pages_;
  std::uint64_t free_pages_ = 0;
  std::uint64_t inodes_when_loaded_ = 0;
};

}  // namespace pmfuse
