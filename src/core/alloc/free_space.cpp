#include "core/alloc/free_space.h"

#include "core/alloc/map_sums.h"
#include "core/alloc/maps.h"

namespace pmfuse {
namespace {

constexpr std::uint64_t kExactPagesMin = 4;

}  // namespace

FreeSpace::FreeSpace(const Pool& pool, ExtentTable& table, bool separate_heads, bool is_read_only)
    : pool_(pool),
      table_(table),
      separate_heads_(separate_heads),
      is_read_only_(is_read_only),
      states_(pool.extent_limit()),
      unloaded_(table.extents_of(pool.coffer())) {
  std::erase_if(unloaded_, [&](std::uint32_t extent) { return table.is_whole(extent); });
  // The home is read first, since it is sure to hold metadata, and then the lowest.
  std::ranges::reverse(unloaded_);
  std::stable_partition(unloaded_.begin(), unloaded_.end(),
                        [&](std::uint32_t extent) { return extent != pool.coffer(); });
  for (const std::uint32_t extent : unloaded_)
    states_[extent].store(State::kUnloaded, std::memory_order_relaxed);
}

Allocation FreeSpace::take_pages(const Placement& placement, std::uint64_t wanted,
                                 std::uint64_t batch) {
  // A few pages are not worth the space lock, so a small write always takes a batch.
  if (wanted < kExactPagesMin) wanted = std::max(wanted, batch);
  const Choice extent = extent_for(placement, wanted);
  if (!extent) return {};
  if (is_under_head(*extent) || index_[*extent].large_file != 0) wanted = std::max(wanted, batch);
  PageSet::Span span;
  const ExtentSpace& after = index_.edit(*extent, [&](ExtentSpace& space) {
    span = space.free.take(wanted);
    if (placement.head == Head::kMetadata) space.fixed_pages += span.count;
  });
  if (after.free.size() == 0) lift_heads_from(*extent);
  signal_cleaner();
  return {*extent * kExtentBytes + span.first * kPageBytes, span.count};
}

void FreeSpace::give_pages(Offset offset, std::uint64_t count, Head head) {
  const ExtentSpace& after = index_.edit(extent_of(offset), [&](ExtentSpace& space) {
    if (head == Head::kMetadata) space.fixed_pages -= std::min<unsigned>(space.fixed_pages, count);
    space.fixed_pages += count - insert_usable(space.free, offset, count);
  });
  if (after.is_clean()) lift_heads_from(extent_of(offset));
  signal_cleaner();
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
  give_pages(slots.page, 1, Head::kMetadata);
}

FreeSpace::Choice FreeSpace::take_new_extent() {
  while (const Choice extent = table_.take(pool_.coffer())) {
    states_[*extent] = State::kUnclaimed;
    const ExtentSpace& taken = index_.edit(*extent, [&](ExtentSpace& space) {
      space.usable_pages =
          insert_usable(space.free, *extent * kExtentBytes + kPageBytes, kPagesPerExtent - 1);
    });
    if (taken.usable_pages != 0) return extent;
  }
  return std::nullopt;
}

// Once the extent is ready, the persister may change its map.
FreeSpace::Map FreeSpace::read_map(std::uint32_t extent) {
  Map map{};
  try {
    pool_.check_readable(extent * kExtentBytes, kPageBytes);
    verify_map(pool_, extent, is_read_only_);
    pool_.medium().read(map.data(), extent * kExtentBytes, kPageBytes);
    if (!std::all_of(map.begin() + 1, map.end(), is_valid_map_word))
      throw Damage{extent * kExtentBytes, "bad allocation map"};
  } catch (const Damage&) {
    states_[extent] = State::kReady;
    index_.edit(extent, [](ExtentSpace& space) {
      space.usable_pages = space.fixed_pages = kPagesPerExtent - 1;
    });
    throw;
  }
  states_[extent] = State::kReady;
  return map;
}

void FreeSpace::load(std::uint32_t extent) {
  if (states_[extent] != State::kUnloaded) return;
  const Offset start = extent * kExtentBytes;
  const Map map = read_map(extent);
  index_.edit(extent, [&](ExtentSpace& space) {
    for (unsigned page = 1; page < kPagesPerExtent; ++page) {
      const Offset offset = start + page * kPageBytes;
      const PageKind kind = kind_of(map[page]);
      if (kind == PageKind::kInodes) inodes_when_loaded_ += std::popcount(detail_of(map[page]));
      const bool can_use = is_usable(offset);
      if (kind == PageKind::kFree && !can_use) continue;
      ++space.usable_pages;
      if (kind == PageKind::kFree) {
        space.free.insert({page, 1});
      } else if (!holds_data(kind) || !can_use) {
        ++space.fixed_pages;
      }
      if (can_use && has_slots(kind) && detail_of(map[page]) != all_slots(kind))
        partial_pages(kind)[offset] = all_slots(kind) & ~map[page];
    }
  });
  signal_cleaner();
}

bool FreeSpace::load_next() {
  if (unloaded_.empty()) return false;
  const std::uint32_t extent = unloaded_.back();
  unloaded_.pop_back();
  load(extent);
  return true;
}

std::uint64_t FreeSpace::clean_pages() const {
  std::uint64_t pages = 0;
  for (const std::uint32_t extent : index_.clean()) pages += index_[extent].usable_pages;
  return pages;
}

Occupancy FreeSpace::occupancy() const {
  Occupancy occupancy;
  for (const auto& [extent, space] : index_.all())
    occupancy.add_extent(space.head(), space.live_pages(), space.free.size());
  occupancy.add_whole_extents(table_.balance_of(pool_.coffer()).whole);
  return occupancy;
}

// Adds those of the pages that objects may use, and returns how many that is.
unsigned FreeSpace::insert_usable(PageSet& set, Offset offset, unsigned count) const {
  const unsigned first = offset % kExtentBytes / kPageBytes;
  unsigned usable = 0;
  for (unsigned begin = 0, end = 0; begin < count; begin = ++end) {
    while (end < count && is_usable(offset + end * kPageBytes)) ++end;
    if (end != begin) set.insert({first + begin, end - begin});
    usable += end - begin;
  }
  return usable;
}

bool FreeSpace::is_usable(Offset page) const {
  return pool_.can_hold(page, kPageBytes) && !pool_.medium().is_lost(page, kPageBytes);
}

std::unordered_map<Offset, std::uint64_t>& FreeSpace::partial_pages(PageKind kind) {
  return partial_pages_[slot_kind_index(kind)];
}

}  // namespace pmfuse
