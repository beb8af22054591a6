// What the allocator hands out.
#pragma once

#include "format/layout.h"

namespace pmfuse {

// One slot of a page, or consecutive data pages of one extent.
struct Allocation {
  Offset offset = 0;
  std::uint32_t count = 0;  // 1 for a slot.
  PageKind kind = PageKind::kData;

  std::uint64_t bytes() const {
    return kind == PageKind::kData ? count * kPageBytes : slot_bytes(kind);
  }
};

// For arrays with an element for each kind of slot.
inline constexpr std::size_t kSlotKindCount = 5;
constexpr std::size_t slot_kind_index(PageKind kind) {
  return static_cast<std::size_t>(kind) - static_cast<std::size_t>(PageKind::kInodes);
}
constexpr PageKind slot_kind_at(std::size_t index) {
  return static_cast<PageKind>(static_cast<std::size_t>(PageKind::kInodes) + index);
}

// Thrown when nothing is free. The operation is abandoned with no trace, and tried again once the
// pending frees are durable.
struct OutOfSpace {};

}  // namespace pmfuse
