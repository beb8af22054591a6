// Which extent the cleaner empties next. A victim holds only data, and its live pages fit the holes
// of the other extents, so each one that is emptied brings the cleaning nearer to its end.
#include "core/alloc/free_space.h"

namespace pmfuse {
namespace {

// Above this an idle cleaner leaves an extent alone: it would move over two pages to gain one.
constexpr unsigned kSparsePagesMax = kPagesPerExtent * 2 / 3;
// How many extents to look at for each head. This bounds the time that the allocator is locked.
constexpr unsigned kCandidatesMax = 1024;

bool is_among(std::uint32_t extent, std::span<const std::uint32_t> extents) {
  return std::ranges::find(extents, extent) != extents.end();
}

}  // namespace

std::optional<std::uint32_t> FreeSpace::isolate_victim(VictimPolicy policy,
                                                       std::span<const std::uint32_t> skipped) {
  const bool is_greedy = policy == VictimPolicy::kGreedy;
  const Choice extent = is_greedy ? greedy_victim(skipped) : cost_benefit_victim(skipped);
  if (!extent) return std::nullopt;
  // Cold data must go to holes, or a last sparse extent would move to a clean one for ever.
  set_victim(*extent, !is_greedy && index_[*extent].head() != Head::kCold);
  return extent;
}

bool FreeSpace::isolate(std::uint32_t extent) {
  if (!index_.all().contains(extent) || index_[extent].is_clean() ||
      index_[extent].head() == Head::kMetadata || !fits_other_holes(extent)) {
    return false;
  }
  set_victim(extent, /*may_take_clean=*/false);
  return true;
}

void FreeSpace::set_victim(std::uint32_t extent, bool may_take_clean) {
  victim_ = {extent, may_take_clean};
  lift_heads_from(extent);
  index_.edit(extent, [](ExtentSpace& space) { space.is_isolated = true; });
}

// The holes include the extent's own, so this asks whether its live pages fit the others.
bool FreeSpace::fits_other_holes(std::uint32_t extent) const {
  return index_[extent].usable_pages <= data_holes() + index_.holes(Head::kMetadata);
}

void FreeSpace::end_isolation() {
  if (!victim_) return;
  index_.edit(victim_->extent, [](ExtentSpace& space) { space.is_isolated = false; });
  victim_.reset();
}

FreeSpace::Choice FreeSpace::greedy_victim(std::span<const std::uint32_t> skipped) const {
  Choice best;
  for (const Head head : kDataHeads) {
    index_.scan(head, [&](std::uint32_t extent) {
      if (is_among(extent, skipped)) return true;
      if (!best || index_[extent].live_pages() < index_[*best].live_pages()) best = extent;
      return false;
    });
  }
  return best && fits_other_holes(*best) ? best : Choice();
}

// The rule of the log-structured file system: the space gained, times how long it is likely to stay
// free, over the cost of reading the extent and writing what is live.
FreeSpace::Choice FreeSpace::cost_benefit_victim(std::span<const std::uint32_t> skipped) const {
  const std::uint64_t holes = abandoned_holes();
  Choice best;
  double best_score = 0;
  for (const Head head : kDataHeads) {
    unsigned candidates = 0;
    index_.scan(head, [&](std::uint32_t extent) {
      const ExtentSpace& space = index_[extent];
      const double score = static_cast<double>(index_.age_of(space) + 1) * space.free.size() /
                           (space.usable_pages + space.live_pages());
      if (score > best_score && space.live_pages() <= kSparsePagesMax &&
          space.usable_pages <= holes && !is_under_head(extent) && !is_among(extent, skipped)) {
        std::tie(best, best_score) = std::pair(extent, score);
      }
      return ++candidates < kCandidatesMax;
    });
  }
  return best;
}

std::vector<std::uint32_t> FreeSpace::give_up_clean() {
  std::vector<std::uint32_t> extents(index_.clean().begin(), index_.clean().end());
  for (const std::uint32_t extent : extents) {
    index_.erase_clean(extent);
    states_[extent] = State::kForeign;
  }
  return extents;
}

std::uint64_t FreeSpace::data_holes() const {
  std::uint64_t holes = 0;
  for (const Head head : kDataHeads) holes += index_.holes(head);
  return holes;
}

// The holes in data extents that no head is filling.
std::uint64_t FreeSpace::abandoned_holes() const {
  std::uint64_t holes = data_holes();
  for (const auto* head = heads_.begin(); head != heads_.end(); ++head) {
    if (!*head || std::find(heads_.begin(), head, *head) != head) continue;
    const ExtentSpace& space = index_[**head];
    if (space.head() != Head::kMetadata) holes -= space.free.size();
  }
  return holes;
}

void FreeSpace::signal_cleaner() const {
  constexpr std::uint64_t kEnough = kPagesPerExtent - 1;
  if (!table_.cleaner_signal.is_armed()) return;
  if (!index_.clean().empty() || (data_holes() >= kEnough && abandoned_holes() >= kEnough))
    table_.cleaner_signal.raise();
}

}  // namespace pmfuse
