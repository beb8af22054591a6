// How full a coffer's extents are.
#pragma once

#include "alloc/placement.h"

namespace pmfuse {

struct Occupancy {
  static constexpr std::size_t kBands = 10;

  std::uint64_t extents = 0;
  std::uint64_t empty_extents = 0;
  std::uint64_t live_pages = 0;  // A page of slots counts in full.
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

  Occupancy& operator+=(const Occupancy& other) {
    extents += other.extents;
    empty_extents += other.empty_extents;
    live_pages += other.live_pages;
    free_pages += other.free_pages;
    for (std::size_t i = 0; i < kBands; ++i) by_fullness[i] += other.by_fullness[i];
    for (std::size_t i = 0; i < kHeadCount; ++i) by_head[i] += other.by_head[i];
    return *this;
  }
};

}  // namespace pmfuse
