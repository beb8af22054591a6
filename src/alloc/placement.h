// Where new data should go. Pages that die together should lie together: then extents empty by
// themselves, and the cleaner has little to move. See docs/ageing.md.
#pragma once

#include <array>
#include <string_view>

#include "format/layout.h"

namespace pmfuse {

// Each head fills an extent of its own while there are clean ones.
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

// A hint, but for `is_move`.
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

}  // namespace pmfuse
