#include "alloc/shelves.h"

namespace pmfuse {

std::set<Shelves::Place>* Shelves::shelf_of(const ExtentSpace& space) {
  if (space.is_isolated || space.is_clean() || space.free.size() == 0) return nullptr;
  return &holed_[index_of(space.head())];
}

const ExtentSpace& Shelves::edit(std::uint32_t extent,
                                 absl::FunctionRef<void(ExtentSpace&)> change) {
  ExtentSpace& space = extents_[extent];
  const auto place = [&] {
    return Place{static_cast<unsigned>(kPagesPerExtent - space.free.size()) / kGradePages, extent};
  };
  const auto is_listed_clean = [&] {
    return space.is_clean() && space.free.size() != 0 && !space.is_isolated;
  };

  std::set<Place>* const old_shelf = shelf_of(space);
  const Place old_place = place();
  const unsigned old_free = space.free.size();
  if (old_shelf != nullptr) holes_[index_of(space.head())] -= old_free;
  if (is_listed_clean()) clean_.erase(extent);

  change(space);

  std::set<Place>* const shelf = shelf_of(space);
  const unsigned free = space.free.size();
  if (shelf != nullptr) holes_[index_of(space.head())] += free;
  if (is_listed_clean()) clean_.insert(extent);
  if (shelf != old_shelf || place() != old_place) {
    if (old_shelf != nullptr) old_shelf->erase(old_place);
    if (shelf != nullptr) shelf->insert(place());
  }
  free_pages_ = free_pages_ - old_free + free;
  if (free != old_free)
    space.changed_at = clock_ += std::max(free, old_free) - std::min(free, old_free);
  return space;
}

void Shelves::erase_clean(std::uint32_t extent) {
  free_pages_ -= extents_.at(extent).free.size();
  clean_.erase(extent);
  extents_.erase(extent);
}

std::optional<std::uint32_t> Shelves::emptiest(Head head) const {
  const std::set<Place>& shelf = holed_[index_of(head)];
  return shelf.empty() ? std::nullopt : std::optional(shelf.begin()->extent);
}

std::optional<std::uint32_t> Shelves::fullest(Head head) const {
  const std::set<Place>& shelf = holed_[index_of(head)];
  return shelf.empty() ? std::nullopt : std::optional(shelf.rbegin()->extent);
}

void Shelves::scan(Head head, absl::FunctionRef<bool(std::uint32_t)> visit) const {
  for (const Place& place : holed_[index_of(head)]) {
    if (!visit(place.extent)) return;
  }
}

}  // namespace pmfuse
