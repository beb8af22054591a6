// A set of byte ranges of one file.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <vector>

#include "core/fs/types.h"
#include "format/objects.h"

namespace pmfuse {

inline constexpr FileRange kWholeFile{0, kFileBytesMax};

class RangeSet {
 public:
  std::uint64_t bytes() const { return bytes_; }

  // The parts of the range that are in the set.
  std::vector<FileRange> within(FileRange range) const {
    std::vector<FileRange> parts;
    for (auto next = begin_by_end_.upper_bound(range.begin);
         next != begin_by_end_.end() && next->second < range.end; ++next) {
      parts.push_back({std::max<std::uint64_t>(next->second, range.begin),
                       std::min<std::uint64_t>(next->first, range.end)});
    }
    return parts;
  }

  std::optional<FileRange> first_within(FileRange range) const {
    const auto next = begin_by_end_.upper_bound(range.begin);
    if (range.begin >= range.end || next == begin_by_end_.end() || next->second >= range.end)
      return std::nullopt;
    return FileRange{std::max<std::uint64_t>(next->second, range.begin),
                     std::min<std::uint64_t>(next->first, range.end)};
  }

  void add(FileRange range) {
    // Takes in every range that overlaps this one or touches it.
    auto next = begin_by_end_.lower_bound(range.begin);
    while (next != begin_by_end_.end() && next->second <= range.end) {
      range = {std::min<std::uint64_t>(range.begin, next->second),
               std::max<std::uint64_t>(range.end, next->first)};
      bytes_ -= next->first - next->second;
      next = begin_by_end_.erase(next);
    }
    insert(range);
  }

  void remove(FileRange range) {
    auto next = begin_by_end_.upper_bound(range.begin);
    while (next != begin_by_end_.end() && next->second < range.end) {
      const auto [end, begin] = *next;
      bytes_ -= end - begin;
      next = begin_by_end_.erase(next);
      insert({begin, range.begin});
      insert({range.end, end});
    }
  }

 private:
  void insert(FileRange range) {
    if (range.begin >= range.end) return;
    begin_by_end_.emplace(range.end, range.begin);
    bytes_ += range.end - range.begin;
  }

  std::map<std::uint64_t, std::uint64_t> begin_by_end_;  // No two overlap or touch.
  std::uint64_t bytes_ = 0;
};

}  // namespace pmfuse
