// Some of the pages of one extent, as a bit for each.
#pragma once

#include "format/layout.h"

namespace pmfuse {

class PageSet {
 public:
  struct Span {
    unsigned first = 0;
    unsigned count = 0;
  };

  unsigned size() const { return size_; }

  // Only a damaged pool frees a page twice; the size must match the bits even then.
  void insert(unsigned page) {
    size_ += (words_[page / 64] >> page % 64 & 1) ^ 1;
    words_[page / 64] |= 1ULL << page % 64;
  }

  // Removes the first `wanted` consecutive pages, or else the longest run that there is.
  Span take(std::uint64_t wanted) {
    Span best;
    for (unsigned first = find(0, true); first < kPagesPerExtent && best.count < wanted;) {
      const unsigned end = find(first, false);
      if (end - first > best.count) best = {first, end - first};
      first = find(end, true);
    }
    best.count = std::min<std::uint64_t>(best.count, wanted);
    for (unsigned page = best.first; page < best.first + best.count; ++page)
      words_[page / 64] &= ~(1ULL << page % 64);
    size_ -= best.count;
    return best;
  }

 private:
  // The first page from `page` on that is in the set, or is not; else the end of the extent.
  unsigned find(unsigned page, bool is_in) const {
    for (; page < kPagesPerExtent; page = page / 64 * 64 + 64) {
      const std::uint64_t bits = (is_in ? words_[page / 64] : ~words_[page / 64]) >> page % 64;
      if (bits != 0) return page + std::countr_zero(bits);
    }
    return kPagesPerExtent;
  }

  std::array<std::uint64_t, kPagesPerExtent / 64> words_{};
  unsigned size_ = 0;
};

}  // namespace pmfuse
