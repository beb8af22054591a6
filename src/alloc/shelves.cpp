#include "alloc/shelves.h"

namespace pmfuse {
namespace {

// The ranks are coarse, so that many changes leave an extent in its place.
constexpr unsigned kFullnessStepPages = 32;
constexpr unsigned kHoleRankMax = 128;  // No step of a write wants more.

}  // namespace

Shelves::Filing Shelves::filing_of(std::uint32_t extent, const ExtentSpace& space) {
  const unsigned free = space.free.size();
  const bool is_on_offer = free != 0 && !space.is_isolated;
  return {
      .shelf = is_on_offer && !space.is_clean() ? &shelves_[index_of(space.head())] : nullptr,
      .is_clean = is_on_offer && space.is_clean(),
      .free_pages = free,
      .by_fullness = {static_cast<unsigned>(kPagesPerExtent - free) / kFullnessStepPages, extent},
      .by_longest_hole = {std::min(space.free.longest(), kHoleRankMax), extent}};
}

const ExtentSpace& Shelves::edit(std::uint32_t extent,
                                 absl::FunctionRef<void(ExtentSpace&)> change) {
  ExtentSpace& space = extents_[extent];
  const Filing was = filing_of(extent, space);
  change(space);
  const Filing is = filing_of(extent, space);

  const auto refile = [&](std::set<Place> Shelf::*order, Place from, Place to) {
    if (was.shelf == is.shelf && from == to) return;
    if (was.shelf == nullptr) {
      if (is.shelf != nullptr) (is.shelf->*order).insert(to);
    } else if (auto node = (was.shelf->*order).extract(from); is.shelf != nullptr) {
      node.value() = to;
      (is.shelf->*order).insert(std::move(node));
    }
  };
  refile(&Shelf::by_fullness, was.by_fullness, is.by_fullness);
  refile(&Shelf::by_longest_hole, was.by_longest_hole, is.by_longest_hole);
  if (was.shelf != nullptr) was.shelf->holes -= was.free_pages;
  if (is.shelf != nullptr) is.shelf->holes += is.free_pages;
  if (was.is_clean && !is.is_clean) clean_.erase(extent);
  if (is.is_clean && !was.is_clean) clean_.insert(extent);

  free_pages_ = free_pages_ - was.free_pages + is.free_pages;
  if (const auto [least, most] = std::minmax(was.free_pages, is.free_pages); least != most)
    space.changed_at = clock_ += most - least;
  return space;
}

void Shelves::erase_clean(std::uint32_t extent) {
  free_pages_ -= extents_.at(extent).free.size();
  clean_.erase(extent);
  extents_.erase(extent);
}

std::optional<std::uint32_t> Shelves::emptiest(Head head) const {
  const std::set<Place>& shelf = shelves_[index_of(head)].by_fullness;
  return shelf.empty() ? std::nullopt : std::optional(shelf.begin()->extent);
}

std::optional<std::uint32_t> Shelves::fullest(Head head) const {
  const std::set<Place>& shelf = shelves_[index_of(head)].by_fullness;
  return shelf.empty() ? std::nullopt : std::optional(shelf.rbegin()->extent);
}

std::optional<std::uint32_t> Shelves::best_fit(Head head, std::uint64_t pages) const {
  const std::set<Place>& shelf = shelves_[index_of(head)].by_longest_hole;
  if (shelf.empty()) return std::nullopt;
  const unsigned rank = std::min<std::uint64_t>(pages, shelf.rbegin()->rank);
  return shelf.lower_bound({rank, 0})->extent;
}

void Shelves::scan(Head head, absl::FunctionRef<bool(std::uint32_t)> visit) const {
  for (const Place& place : shelves_[index_of(head)].by_fullness) {
    if (!visit(place.extent)) return;
  }
}

}  // namespace pmfuse
