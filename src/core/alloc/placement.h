// Where new data should go. Pages that die together should lie together: then extents empty by
// themselves, and the cleaner has little to move. See docs/ageing.md.
#pragma once

#include <array>
#include <string_view>

#include "format/layout.h"

namespace pmfuse {

// A head is a stream of allocations, as in F2FS. Each fills an extent of its own while there are
// clean ones.
enum class Head : std::uint8_t {
  kMetadata,  // Pages of slots. They never move, so they must not pin the extents of data.
  kHot,
  kWarm,
  kCold,
  kLarge,  // Not one head, but one for each large file.
};
inline constexpr std::size_t kHeadCount = static_cast<std::size_t>(Head::kLarge) + 1;

constexpr std::size_t index_of(Head head) { return static_cast<std::size_t>(head); }
constexpr std::string_view name_of(Head head) {
  constexpr std::array kNames = {"metadata", "hot", "warm", "cold", "large"};
  return kNames[index_of(head)];
}

// Where new pages should go. All but `is_move` is only a hint.
struct Placement {
  Head head = Head::kWarm;  // Hot, warm or cold.
  // For the cleaner: the pages must lie outside its victim, and there are none once it has none.
  bool is_move = false;
  Offset large_file = 0;  // The inode, if it deserves extents of its own.
};

// How the cleaner chooses the extent to empty next.
enum class VictimPolicy : std::uint8_t {
  kCostBenefit,  // Sparse and long unchanged. Keeps the heads apart.
  kGreedy,       // The fewest live pages. Fills any hole.
};

// How full a coffer's extents are.
struct Occupancy {
  static constexpr std::size_t kBands = 10;

  std::uint64_t extents = 0;
  std::uint64_t empty_extents = 0;
  std::uint64_t whole_extents = 0;  // Each counts as full, with as many pages as any other.
  std::uint64_t live_pages = 0;     // A page of slots counts in full.
  std::uint64_t free_pages = 0;
  // The extents that are not empty: with up to 10% of their pages live, up to 20%, and so on.
  std::array<std::uint64_t, kBands> by_fullness{};
  // The same extents, by the head that filled them. Any metadata makes one a metadata extent.
  std::array<std::uint64_t, kHeadCount> by_head{};

  void add_extent(Head head, std::uint64_t live, std::uint64_t free) {
    ++extents;
    live_pages += live;
    free_pages += free;
    if (live == 0) {
      ++empty_extents;
      return;
    }
    ++by_fullness[(live * kBands - 1) / (live + free)];
    ++by_head[index_of(head)];
  }

  void add_whole_extents(std::uint64_t count) {
    extents += count;
    whole_extents += count;
    live_pages += count * (kPagesPerExtent - 1);
    by_fullness.back() += count;
    by_head[index_of(Head::kLarge)] += count;
  }

  Occupancy& operator+=(const Occupancy& other) {
    extents += other.extents;
    empty_extents += other.empty_extents;
    whole_extents += other.whole_extents;
    live_pages += other.live_pages;
    free_pages += other.free_pages;
    for (std::size_t i = 0; i < kBands; ++i) by_fullness[i] += other.by_fullness[i];
    for (std::size_t i = 0; i < kHeadCount; ++i) by_head[i] += other.by_head[i];
    return *this;
  }
};

}  // namespace pmfuse
