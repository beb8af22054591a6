#include "alloc/free_space.h"

namespace pmfuse {
namespace {

bool is_valid_map_word(std::uint64_t word) {
  const PageKind kind = kind_of(word);
  if (has_slots(kind)) return detail_of(word) != 0 && (detail_of(word) & ~all_slots(kind)) == 0;
  return word == 0 || word == map_word(PageKind::kReserved) || kind == PageKind::kData;
}

}  // namespace

FreeSpace::FreeSpace(const Pool& pool, ExtentTable& table, CofferId coffer)
    : pool_(pool),
      table_(table),
      coffer_(coffer),
      extents_(pool.extent_count()),
      unloaded_(table.extents_of(coffer)) {
  std::ranges::reverse(unloaded_);
  for (const std::uint32_t extent : unloaded_)
    extents_[extent].state.store(State::kUnloaded, std::memory_order_relaxed);
}

Allocation FreeSpace::take_pages(Head head, std::uint64_t wanted) {
  std::uint32_t& current = heads_[static_cast<std::size_t>(head)];
  while (extents_[current].free_count == 0) {
    const std::optional<std::uint32_t> chosen = choose_extent();
    if (!chosen) return {};
    current = *chosen;
  }
  auto& free = extents_[current].free;
  std::size_t word = 0;
  while (free[word] == 0) ++word;
  const std::uint64_t first = word * 64 + std::countr_zero(free[word]);
  std::uint64_t end = first;
  for (; end < kPagesPerExtent && end - first < wanted && (free[end / 64] >> end % 64 & 1) != 0;
       ++end) {
    free[end / 64] &= ~(1ULL << end % 64);
  }
  add_free(current, -static_cast<int>(end - first));
  return {current * kExtentBytes + first * kPageBytes, static_cast<std::uint32_t>(end - first)};
}

// Clean extents give long runs, so they come first; the last few are kept until the holes in the
// others are used up.
std::optional<std::uint32_t> FreeSpace::choose_extent() {
  if (!clean_.empty()) return *clean_.begin();
  if (table_.balance_of(coffer_).obtainable > pool_.extent_count() / 16) return take_new_extent();
  while (holed_.empty() && clean_.empty() && load_next()) {
  }
  if (!holed_.empty()) return *holed_.begin();
  if (!clean_.empty()) return *clean_.begin();
  return take_new_extent();
}

std::optional<std::uint32_t> FreeSpace::take_new_extent() {
  const std::optional<std::uint32_t> index = table_.take(coffer_);
  if (!index) return std::nullopt;
  Extent& extent = extents_[*index];
  for (std::uint64_t page = 1; page < kPagesPerExtent; ++page) {
    if (!is_usable(*index * kExtentBytes + page * kPageBytes)) continue;
    extent.free[page / 64] |= 1ULL << page % 64;
    ++extent.usable_count;
  }
  extent.state = State::kUnclaimed;
  add_free(*index, extent.usable_count);
  return index;
}

void FreeSpace::give_pages(Offset offset, std::uint64_t count) {
  const auto index = static_cast<std::uint32_t>(offset / kExtentBytes);
  auto& free = extents_[index].free;
  int given = 0;
  for (Offset at = offset; at < offset + count * kPageBytes; at += kPageBytes) {
    const std::uint64_t page = at % kExtentBytes / kPageBytes;
    // Only a damaged pool frees a page twice; the count must match the bits even then.
    if (!is_usable(at) || (free[page / 64] >> page % 64 & 1) != 0) continue;
    free[page / 64] |= 1ULL << page % 64;
    ++given;
  }
  add_free(index, given);
}

std::optional<FreeSlots> FreeSpace::take_slots(PageKind kind) {
  auto& pages = partial_pages(kind);
  if (pages.empty()) return std::nullopt;
  const FreeSlots slots{pages.begin()->first, pages.begin()->second};
  pages.erase(pages.begin());
  return slots;
}

void FreeSpace::give_slots(PageKind kind, FreeSlots slots) {
  auto& pages = partial_pages(kind);
  if (slots.bits != all_slots(kind)) {
    const auto entry = pages.try_emplace(slots.page).first;
    entry->second |= slots.bits;
    if (entry->second != all_slots(kind)) return;
    pages.erase(entry);
  }
  give_pages(slots.page, 1);
}

void FreeSpace::load(std::uint32_t index) {
  Extent& extent = extents_[index];
  if (extent.state != State::kUnloaded) return;
  const Offset start = index * kExtentBytes;
  std::array<std::uint64_t, kPagesPerExtent> map{};
  if (!pool_.medium().is_lost(start, kPageBytes))
    pool_.medium().read(map.data(), start, kPageBytes);
  // From here on the persister may change the map.
  extent.state = State::kReady;
  if (map[0] != map_word(PageKind::kMap, coffer_) ||
      !std::all_of(map.begin() + 1, map.end(), is_valid_map_word)) {
    throw Damage{start, "bad allocation map"};
  }

  int free_count = 0;
  for (std::uint64_t page = 1; page < kPagesPerExtent; ++page) {
    const Offset offset = start + page * kPageBytes;
    const PageKind kind = kind_of(map[page]);
    if (kind == PageKind::kInodes) inodes_when_loaded_ += std::popcount(detail_of(map[page]));
    if (!is_usable(offset)) continue;
    ++extent.usable_count;
    if (kind == PageKind::kFree) {
      extent.free[page / 64] |= 1ULL << page % 64;
      ++free_count;
    } else if (has_slots(kind) && detail_of(map[page]) != all_slots(kind)) {
      partial_pages(kind)[offset] = all_slots(kind) & ~map[page];
    }
  }
  add_free(index, free_count);
}

bool FreeSpace::load_next() {
  if (unloaded_.empty()) return false;
  const std::uint32_t extent = unloaded_.back();
  unloaded_.pop_back();
  load(extent);
  return true;
}

bool FreeSpace::is_usable(Offset page) const {
  return pool_.can_hold(page, kPageBytes) && !pool_.medium().is_lost(page, kPageBytes);
}

void FreeSpace::add_free(std::uint32_t index, int pages) {
  Extent& extent = extents_[index];
  const auto set_for_extent = [&]() -> std::set<std::uint32_t>* {
    if (extent.free_count == 0) return nullptr;
    return extent.free_count == extent.usable_count ? &clean_ : &holed_;
  };
  std::set<std::uint32_t>* const before = set_for_extent();
  extent.free_count += pages;
  free_pages_ += pages;
  std::set<std::uint32_t>* const after = set_for_extent();
  if (before == after) return;
  if (before != nullptr) before->erase(index);
  if (after != nullptr) after->insert(index);
}

std::unordered_map<Offset, std::uint64_t>& FreeSpace::partial_pages(PageKind kind) {
  return partial_pages_[slot_kind_index(kind)];
}

}  // namespace pmfuse
