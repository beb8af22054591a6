#include "direct/shared/map_allocator.h"

#include <algorithm>
#include <mutex>

#include <absl/cleanup/cleanup.h>

#include "core/alloc/map_sums.h"
#include "core/alloc/maps.h"

namespace pmfuse {
namespace {

// The classes: each kind of slot, and then each head.
constexpr std::uint16_t kSlotClasses = (1U << kSlotKindCount) - 1;
constexpr std::uint16_t kPageClasses = ((1U << kHeadCount) - 1) << kSlotKindCount;
static_assert(kSlotKindCount + kHeadCount <= kSpaceClassCount);
static_assert(1U << kSpaceClassCount <= SharedBlock::kWhole);

// Fewer free pages than this are not worth mapping an extent for, until the pool is full.
constexpr std::uint64_t kHintedPagesMin = 8;

// Reads before it writes, since most frees find the hint there already.
void add_hints(const SharedBlock& block, std::uint32_t extent, std::uint16_t hints) {
  if ((block.hints()[extent].load() & hints) != hints) block.hints()[extent].fetch_or(hints);
  const std::uint16_t classes = hints & (kSlotClasses | kPageClasses);
  std::atomic<std::uint32_t>& hinted = block.header().hinted_classes;
  if ((hinted.load() & classes) != classes) hinted.fetch_or(classes);
}

}  // namespace

void list_extent(const SharedBlock& block, std::uint32_t extent, bool is_whole) {
  const std::uint16_t before =
      block.hints()[extent].exchange(SharedBlock::kListed | SharedBlock::kOwned |
                                     (is_whole ? SharedBlock::kWhole | SharedBlock::kClosed : 0));
  if ((before & SharedBlock::kListed) != 0) return;
  block.extent_list()[block.header().extent_count] = extent;
  ++block.header().extent_count;
}

void hint_everywhere(const SharedBlock& block) {
  for (const std::uint32_t extent : block.listed_extents())
    add_hints(block, extent, kSlotClasses | kPageClasses | SharedBlock::kChanged);
}

Allocation MapSpace::take_pages(CallSlot& call, const Placement& placement, std::uint64_t wanted) {
  Head head = placement.large_file != 0 ? Head::kLarge : placement.head;
  if (!separate_heads_) head = Head::kWarm;
  return take(call, {PageKind::kData, wanted,
                     static_cast<unsigned>(kSlotKindCount + index_of(head)), placement.is_move});
}

Allocation MapSpace::take_slot(CallSlot& call, PageKind kind) {
  return take(call, {kind, 1, static_cast<unsigned>(slot_kind_index(kind)), false});
}

Allocation MapSpace::take(CallSlot& call, const Request& request) {
  if (request.is_move && victim_ == 0) throw OutOfSpace{};
  Allocation taken = sweep(call, request);
  while (taken.count == 0) {
    std::optional<std::uint32_t> extent = take_hint(request.space_class);
    if (!extent && !request.is_move) {
      extent = member_.daemon.grant_extent();
      // The kinds of slot share their extents, and data keeps out of those.
      if (extent && has_slots(request.kind))
        add_hints(block_, *extent, kSlotClasses & ~(1U << request.space_class));
    }
    if (!extent) break;
    taken = sweep_from_start(call, *extent, request);
  }
  // With no extent to be had, any hole will do, and in the end one in the cleaner's victim.
  for (int pass = 0; pass < (request.is_move ? 1 : 2) && taken.count == 0; ++pass) {
    if (pass == 1 && victim_.exchange(0) == 0) break;
    for (const std::uint32_t extent : block_.listed_extents()) {
      if (taken.count == 0) taken = sweep_from_start(call, extent, request);
    }
  }
  if (taken.count == 0) throw OutOfSpace{};
  return taken;
}

Allocation MapSpace::sweep_from_start(CallSlot& call, std::uint32_t extent,
                                      const Request& request) {
  call.cursors[request.space_class] = extent * kExtentBytes + kPageBytes;
  return sweep(call, request);
}

Allocation MapSpace::sweep(CallSlot& call, const Request& request) {
  Offset& cursor = call.cursors[request.space_class];
  const std::uint32_t extent = extent_of(cursor);
  if (cursor % kExtentBytes == 0 || extent == victim_.load(std::memory_order_relaxed)) return {};
  // This store and the next load are sequentially consistent, as are those of try_give_up().
  call.swept_extent = extent;
  const absl::Cleanup leave = [&] { call.swept_extent.store(0, std::memory_order_release); };
  const std::uint16_t state = block_.hints()[extent];
  if ((state & SharedBlock::kOwned) == 0 || (state & SharedBlock::kClosed) != 0) return {};

  if (cursor % kExtentBytes == kPageBytes) check_map(extent);
  Allocation taken{.kind = request.kind};
  for (; cursor % kExtentBytes != 0; cursor += kPageBytes) {
    Offset object = 0;
    if (is_usable(cursor) && try_mark(cursor, request.kind, object)) {
      if (taken.count++ == 0) taken.offset = object;
      if (taken.count == request.count) break;
    } else if (taken.count != 0) {
      break;
    }
  }
  if (taken.count == 0) return taken;
  // The map shows the inode before it is written, and the cleaner's search may be reading the map.
  if (request.kind == PageKind::kInodes && member_.is_daemon())
    member_.entry(taken.offset).set_gone();
  add_hints(block_, extent, SharedBlock::kChanged);
  return taken;
}

bool MapSpace::try_mark(Offset page, PageKind kind, Offset& taken) {
  // Asked before the map is read: what was free during marking cannot be an inode that reclaim has
  // yet to walk, so marking it does no harm even if another thread gets it.
  const bool is_marking = fs_.marks.is_active();
  const Offset at = map_word_at(page);
  std::uint64_t word = medium_.load(at);
  std::uint64_t marked = map_word(kind);
  do {
    taken = page;
    if (has_slots(kind)) {
      const std::uint64_t free = word == 0 || kind_of(word) == kind ? all_slots(kind) & ~word : 0;
      if (free == 0) return false;
      taken += std::countr_zero(free) * slot_bytes(kind);
      marked = word | map_word(kind, slot_bit(kind, taken));
    } else if (word != 0) {
      return false;
    }
    // The sweep frees what the map has and the marks have not.
    if (is_marking) fs_.marks.mark({taken, 1, kind});
    drop_map_sum(medium_, page);
  } while (!medium_.compare_and_store(at, word, marked));
  return true;
}

std::optional<std::uint32_t> MapSpace::take_hint(unsigned space_class) {
  const auto bit = static_cast<std::uint16_t>(1U << space_class);
  std::atomic<std::uint32_t>& hinted = block_.header().hinted_classes;
  if ((hinted.load() & bit) == 0) return std::nullopt;
  hinted.fetch_and(~std::uint32_t{bit});
  for (const std::uint32_t extent : block_.listed_extents()) {
    std::atomic<std::uint16_t>& hints = block_.hints()[extent];
    if ((hints.load() & bit) == 0 || (hints.fetch_and(~bit) & bit) == 0) continue;
    hinted.fetch_or(bit);  // There may be more.
    return extent;
  }
  return std::nullopt;
}

void MapSpace::free(std::span<const Allocation> objects) {
  for (const Allocation& object : objects) {
    try {
      if (object.is_whole_extent()) {
        release_whole_extent(extent_of(object.offset));
        continue;
      }
      if (object.kind == PageKind::kInodes) member_.entry(object.offset).set_gone();
      verify_map(member_.pool, extent_of(object.offset));
      mark_free(medium_, object);
    } catch (const Damage& damage) {
      fs_.health.report(damage);
      continue;
    }
    const std::uint32_t extent = extent_of(object.offset);
    std::uint16_t classes = kPageClasses;
    if (has_slots(object.kind)) {
      const bool is_page_free = medium_.load(map_word_at(object.offset)) == 0;
      classes = is_page_free ? kSlotClasses : 1U << slot_kind_index(object.kind);
    } else {
      // Pages are unmarked by plain stores, which a mere load of the hints could overtake.
      block_.hints()[extent] |= SharedBlock::kChanged;
    }
    add_hints(block_, extent, classes | SharedBlock::kChanged);
  }
}

void MapSpace::release_whole_extent(std::uint32_t extent) {
  try {
    member_.daemon.release_extent(extent);
  } catch (const CallAborted&) {
    block_.header().has_leaked_extent = true;  // The call has succeeded all the same.
  }
}

bool MapSpace::is_usable(Offset page) const {
  return member_.pool.can_hold(page, kPageBytes) && !medium_.is_lost(page, kPageBytes);
}

// A map that has been wiped would offer all that is in use.
void MapSpace::check_map(std::uint32_t extent) const {
  // Asking for a page is what has a client map the extent.
  if (!member_.pool.can_hold(root_inode_at(extent), kPageBytes))
    throw Damage{extent * kExtentBytes, "bad allocation map"};
  verify_map(member_.pool, extent, fs_.health.is_read_only());
}

MapSpace::Tally MapSpace::count(std::uint32_t extent) const {
  check_map(extent);
  Tally tally{extent};
  for (std::uint64_t index = 1; index < kPagesPerExtent; ++index) {
    const Offset page = extent * kExtentBytes + index * kPageBytes;
    const std::uint64_t word = medium_.load(map_word_at(page));
    if (word == 0) {
      tally.free_pages += is_usable(page) ? 1 : 0;
      continue;
    }
    ++tally.live_pages;
    tally.has_metadata |= !holds_data(kind_of(word));
    if (kind_of(word) == PageKind::kInodes) tally.inodes += std::popcount(detail_of(word));
  }
  return tally;
}

std::optional<MapSpace::Tally> MapSpace::tally_of(std::uint32_t extent) {
  const auto known = tallies_.find(extent);
  const bool is_new = known == tallies_.end();
  std::atomic<std::uint16_t>& hints = block_.hints()[extent];
  // A whole extent comes and goes without the lock, so both bits are read at once.
  if ((hints & (SharedBlock::kOwned | SharedBlock::kWhole)) != SharedBlock::kOwned)
    return std::nullopt;
  const bool has_changed = (hints & SharedBlock::kChanged) != 0;
  if (!is_new && !has_changed) return known->second;
  // The bit goes before the map is read, and whoever changes the map sets it afterwards.
  if (has_changed) hints &= static_cast<std::uint16_t>(~SharedBlock::kChanged);
  Tally tally = count(extent);
  tally.has_changed = has_changed;
  if (is_new && !has_changed) {
    if (tally.has_metadata || tally.live_pages == 0) add_hints(block_, extent, kSlotClasses);
    if (!tally.has_metadata && tally.free_pages >= kHintedPagesMin)
      add_hints(block_, extent, kPageClasses);
  }
  return tallies_[extent] = tally;
}

bool MapSpace::load_next_map() {
  const std::scoped_lock lock(tally_lock_);
  if (uncounted_ == 0) return false;
  tally_of(block_.extent_list()[--uncounted_]);
  return true;
}

bool MapSpace::persist_maps() {
  const std::scoped_lock lock(tally_lock_);
  for (const std::uint32_t extent : block_.listed_extents()) {
    const auto known = tallies_.find(extent);
    const bool has_changed = (block_.hints()[extent] & SharedBlock::kChanged) != 0 ||
                             (known != tallies_.end() && known->second.has_changed);
    if (has_changed && block_.is_owned(extent))
      medium_.flush(FlushSite::kUnmarks, extent * kExtentBytes, kPageBytes);
  }
  return medium_.fence(FenceSite::kUnmarks);
}

std::vector<MapSpace::Tally> MapSpace::tallies() {
  std::vector<Tally> all;
  for (const std::uint32_t extent : block_.listed_extents()) {
    if (const std::optional<Tally> tally = tally_of(extent)) all.push_back(*tally);
  }
  return all;
}

SpaceManager::Usage MapSpace::usage() {
  // A client would have to map every extent, and any of them could change hands meanwhile.
  if (!member_.is_daemon()) {
    if (const std::optional<Usage> counted = member_.daemon.usage()) return *counted;
    throw Damage{member_.pool.coffer() * kExtentBytes, "bad allocation map"};
  }
  const std::scoped_lock lock(tally_lock_);
  Usage usage{};
  for (const Tally& tally : tallies()) {
    usage.free_pages += tally.free_pages;
    usage.used_inodes += tally.inodes;
  }
  return usage;
}

Occupancy MapSpace::occupancy() {
  const std::scoped_lock lock(tally_lock_);
  Occupancy occupancy;
  for (const Tally& tally : tallies()) {
    occupancy.add_extent(tally.has_metadata ? Head::kMetadata : Head::kWarm, tally.live_pages,
                         tally.free_pages);
  }
  occupancy.add_whole_extents(member_.daemon.balance().whole);
  return occupancy;
}

// Greedy alone: the maps do not say how old an extent is.
std::optional<std::uint32_t> MapSpace::isolate_victim(VictimPolicy policy,
                                                      std::span<const std::uint32_t> skipped) {
  if (policy != VictimPolicy::kGreedy) return std::nullopt;
  const std::scoped_lock lock(tally_lock_);
  std::optional<Tally> best;
  std::uint64_t holes = 0;
  for (const Tally& tally : tallies()) {
    holes += tally.free_pages;
    if (tally.has_metadata || std::ranges::count(skipped, tally.extent) != 0) continue;
    if (!best || tally.live_pages < best->live_pages) best = tally;
  }
  if (!best || best->live_pages > holes - best->free_pages) return std::nullopt;
  return victim_ = best->extent;
}

bool MapSpace::isolate(std::uint32_t extent) {
  const std::scoped_lock lock(tally_lock_);
  std::optional<std::uint64_t> live_pages;
  std::uint64_t other_holes = 0;
  for (const Tally& tally : tallies()) {
    if (tally.extent != extent) other_holes += tally.free_pages;
    if (tally.extent == extent && !tally.has_metadata) live_pages = tally.live_pages;
  }
  if (!live_pages || *live_pages > other_holes) return false;
  victim_ = extent;
  return true;
}

std::vector<std::uint32_t> MapSpace::give_up_free_extents() {
  const std::scoped_lock lock(tally_lock_);
  std::vector<std::uint32_t> freed;
  for (const Tally& tally : tallies()) {
    if (tally.live_pages == 0 && try_give_up(tally.extent)) freed.push_back(tally.extent);
  }
  if (!freed.empty()) ++block_.header().change_count;
  return freed;
}

bool MapSpace::try_give_up(std::uint32_t extent) {
  std::atomic<std::uint16_t>& state = block_.hints()[extent];
  state |= SharedBlock::kClosed;
  const auto is_sweeping = [&](const CallSlot& call) { return call.swept_extent == extent; };
  if (std::ranges::none_of(block_.header().call_slots, is_sweeping) &&
      count(extent).live_pages == 0) {
    tallies_.erase(extent);
    state = SharedBlock::kListed;
    return true;
  }
  state &= static_cast<std::uint16_t>(~SharedBlock::kClosed);
  add_hints(block_, extent, kSlotClasses | kPageClasses);  // A sweep may have used one up in vain.
  return false;
}

std::uint64_t MapSpace::spare_pages() {
  const std::scoped_lock lock(tally_lock_);
  std::uint64_t pages = 0;
  for (const Tally& tally : tallies()) pages += tally.live_pages == 0 ? tally.free_pages : 0;
  return pages;
}

}  // namespace pmfuse
