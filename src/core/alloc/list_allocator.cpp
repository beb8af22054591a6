#include "core/alloc/list_allocator.h"

#include <utility>

#include "base/cpu.h"
#include "core/alloc/maps.h"

namespace pmfuse {
namespace {

// A CPU takes this many pages at once, so that CPUs seldom share the lock or a line of a map.
constexpr std::uint64_t kRefillPages = 32;
constexpr std::size_t kRefillSlots = 32;
constexpr std::size_t kListSlotsMax = 256;

}  // namespace

ListAllocator::ListAllocator(const Pool& pool, ExtentTable& table, unsigned cpus,
                             bool separate_heads, bool is_read_only)
    : pool_(pool),
      medium_(pool.medium()),
      table_(table),
      coffer_(pool.coffer()),
      separate_heads_(separate_heads),
      is_read_only_(is_read_only),
      cpus_(cpus),
      space_(std::make_unique<FreeSpace>(pool, table, separate_heads, is_read_only)) {}

std::unique_ptr<FreeSpace> ListAllocator::reload() {
  cpus_ = std::vector<Cpu>(cpus_.size());
  const LockGuard lock(space_lock_);
  return std::exchange(space_,
                       std::make_unique<FreeSpace>(pool_, table_, separate_heads_, is_read_only_));
}

ListAllocator::Cpu& ListAllocator::this_cpu() { return cpus_[current_cpu() % cpus_.size()]; }

template <class Pop>
Allocation ListAllocator::take(const Pop& pop) {
  for (int tries = 0; tries < 3; ++tries) {
    if (tries == 1) empty_free_lists();
    if (tries == 2) end_isolation();
    Cpu& cpu = this_cpu();
    const LockGuard lock(cpu.lock);
    if (const Allocation taken = pop(cpu); taken.count != 0) return taken;
  }
  throw OutOfSpace{};
}

Allocation ListAllocator::take_pages(const Placement& placement, std::uint64_t wanted) {
  if (!placement.is_move) {
    return take([&](Cpu& cpu) {
      cpu.lock.assert_held();

      return pop_pages(cpu, separate_heads_ ? placement : Placement(), wanted);
    });
  }
  const LockGuard lock(space_lock_);
  const Allocation pages = space_->take_pages(placement, wanted);
  if (pages.count == 0) throw OutOfSpace{};
  return pages;
}

Allocation ListAllocator::take_slot(PageKind kind) {
  return take([&](Cpu& cpu) {
    cpu.lock.assert_held();
    return pop_slot(cpu, kind);
  });
}

Allocation ListAllocator::pop_pages(Cpu& cpu, const Placement& placement, std::uint64_t wanted) {
  const bool is_large = placement.large_file != 0;
  Allocation& run = cpu.pages[index_of(is_large ? Head::kLarge : placement.head)];
  if (run.count == 0 || (is_large && cpu.large_file != placement.large_file)) {
    const LockGuard lock(space_lock_);
    if (run.count != 0) space_->give_pages(run.offset, std::exchange(run.count, 0));
    run = space_->take_pages(placement, wanted, kRefillPages);
    if (is_large) cpu.large_file = placement.large_file;
  }
  const Allocation taken{run.offset,
                         static_cast<std::uint32_t>(std::min<std::uint64_t>(wanted, run.count))};
  run.offset += taken.bytes();
  run.count -= taken.count;
  return taken;
}

Allocation ListAllocator::pop_slot(Cpu& cpu, PageKind kind) {
  std::vector<Offset>& list = cpu.slots[slot_kind_index(kind)];
  if (list.empty()) refill_slots(cpu, kind);
  if (list.empty()) return {};
  const Offset slot = list.back();
  list.pop_back();
  if (!list.empty()) prefetch_for_store(medium_.bytes_at(list.back()), kLineBytes);
  if (kind == PageKind::kInodes) ++cpu.inodes;
  return {slot, 1, kind};
}

void ListAllocator::refill_slots(Cpu& cpu, PageKind kind) {
  std::vector<Offset>& list = cpu.slots[slot_kind_index(kind)];
  const auto add = [&](FreeSlots slots) {
    for (; slots.bits != 0; slots.bits &= slots.bits - 1) {
      list.push_back(slots.page + std::countr_zero(slots.bits) * slot_bytes(kind));
    }
  };
  {
    const LockGuard lock(space_lock_);
    while (list.size() < kRefillSlots) {
      const std::optional<FreeSlots> slots = space_->take_slots(kind);
      if (!slots) break;
      add(*slots);
    }
  }
  if (list.empty()) {
    const Allocation pages =
        pop_pages(cpu, {.head = Head::kMetadata},
                  std::max<std::uint64_t>(1, kRefillSlots * slot_bytes(kind) / kPageBytes));
    for (std::uint64_t i = 0; i < pages.count; ++i)
      add({pages.offset + i * kPageBytes, all_slots(kind)});
  }
  if (list.empty()) {
    // Looking for pages has read every map, and may have found slots.
    const LockGuard lock(space_lock_);
    if (const std::optional<FreeSlots> slots = space_->take_slots(kind)) add(*slots);
  }
  std::reverse(list.begin(), list.end());  // Hand them out in rising order.
}

void ListAllocator::free(std::span<const Allocation> objects) {
  if (std::ranges::any_of(objects, &Allocation::is_whole_extent)) release_whole_extents(objects);
  Cpu& cpu = this_cpu();
  const LockGuard lock(cpu.lock);
  bool has_pages = false;
  for (const Allocation& allocation : objects) {
    if (allocation.kind == PageKind::kData) {
      has_pages = true;
      continue;
    }
    if (allocation.kind == PageKind::kInodes) --cpu.inodes;
    if (medium_.is_lost(allocation.offset, allocation.bytes())) continue;
    std::vector<Offset>& list = cpu.slots[slot_kind_index(allocation.kind)];
    list.push_back(allocation.offset);
    if (list.size() > kListSlotsMax) spill_slots(cpu, allocation.kind, kRefillSlots);
  }
  if (!has_pages) return;
  const LockGuard space_lock(space_lock_);
  for (const Allocation& allocation : objects) {
    if (allocation.kind == PageKind::kData && !allocation.is_whole_extent())
      space_->give_pages(allocation.offset, allocation.count);
  }
}

// Damage can free an extent twice, and the table must see it once.
void ListAllocator::release_whole_extents(std::span<const Allocation> objects) {
  const LockGuard lock(claim_lock_);
  std::set<std::uint32_t> extents;
  for (const Allocation& object : objects) {
    const std::uint32_t extent = extent_of(object.offset);
    if (table_.owners()[extent] == coffer_ + kWholeExtent) extents.insert(extent);
  }
  // A failed medium fails every later round.
  std::ignore = table_.release(std::vector(extents.begin(), extents.end()));
}

// Returns all but the `keep` most recently freed slots.
void ListAllocator::spill_slots(Cpu& cpu, PageKind kind, std::size_t keep) {
  std::vector<Offset>& list = cpu.slots[slot_kind_index(kind)];
  if (list.size() <= keep) return;
  const auto end = list.end() - static_cast<std::ptrdiff_t>(keep);
  const LockGuard lock(space_lock_);
  for (auto slot = list.begin(); slot != end;) {
    FreeSlots slots{*slot / kPageBytes * kPageBytes, 0};
    for (; slot != end && *slot - slots.page < kPageBytes; ++slot)
      slots.bits |= slot_bit(kind, *slot);
    space_->give_slots(kind, slots);
  }
  list.erase(list.begin(), end);
}

void ListAllocator::empty_free_lists() {
  for (Cpu& cpu : cpus_) {
    const LockGuard lock(cpu.lock);
    for (std::size_t i = 0; i < kSlotKindCount; ++i) spill_slots(cpu, slot_kind_at(i), 0);
    const LockGuard space_lock(space_lock_);
    for (std::size_t head = 0; head < kHeadCount; ++head) {
      const Allocation run = std::exchange(cpu.pages[head], {});
      if (run.count != 0) space_->give_pages(run.offset, run.count, static_cast<Head>(head));
    }
  }
}

// Reads all the maps and empties the free lists, so that the FreeSpace knows of all that is free.
void ListAllocator::complete_space() {
  while (load_next_map()) {
  }
  empty_free_lists();
}

void ListAllocator::load_map(std::uint32_t extent) {
  if (state_of(extent) == FreeSpace::State::kReady) return;
  const LockGuard lock(space_lock_);
  space_->load(extent);
  if (space_->state(extent) != FreeSpace::State::kReady)
    throw Damage{extent * kExtentBytes, "pointer into a free extent"};
}

bool ListAllocator::load_next_map() {
  const LockGuard lock(space_lock_);
  return space_->load_next();
}

bool ListAllocator::claim(std::span<const std::uint32_t> extents) {
  const auto is_unclaimed = [&](std::uint32_t extent) {
    return state_of(extent) == FreeSpace::State::kUnclaimed;
  };
  if (std::ranges::none_of(extents, is_unclaimed)) return true;
  const LockGuard lock(claim_lock_);
  // Another thread may have claimed some while this one waited for the lock.
  std::vector<std::uint32_t> unclaimed;
  std::ranges::copy_if(extents, std::back_inserter(unclaimed), is_unclaimed);
  if (!table_.claim(coffer_, unclaimed)) return false;
  for (const std::uint32_t extent : unclaimed) set_claimed(extent);
  return true;
}

// The map is loaded first. Loaded afterwards, it would show the object as free, and the call to
// free() that follows would then make it free a second time.
bool ListAllocator::unmark(const Allocation& object, std::vector<Allocation>& unused) {
  if (object.is_whole_extent()) {
    unused.push_back(object);
    return false;
  }
  load_map(extent_of(object.offset));
  mark_free(medium_, object, [&](const Allocation& part) { unused.push_back(part); });
  return true;
}

SpaceManager::Usage ListAllocator::usage() {
  std::int64_t inodes = 0;
  for (Cpu& cpu : cpus_) {
    const LockGuard lock(cpu.lock);
    inodes += cpu.inodes;
  }
  complete_space();
  const LockGuard lock(space_lock_);
  return {space_->free_pages(), space_->inodes_when_loaded() + inodes};
}

Occupancy ListAllocator::occupancy() {
  complete_space();
  const LockGuard lock(space_lock_);
  return space_->occupancy();
}

std::optional<std::uint32_t> ListAllocator::isolate_victim(VictimPolicy policy,
                                                           std::span<const std::uint32_t> skipped) {
  complete_space();
  std::optional<std::uint32_t> victim;
  {
    const LockGuard lock(space_lock_);
    victim = space_->isolate_victim(policy, skipped);
  }
  // A CPU may have taken pages of the victim since the free lists were emptied.
  if (victim) empty_free_lists();
  return victim;
}

bool ListAllocator::isolate(std::uint32_t extent) {
  complete_space();
  {
    const LockGuard lock(space_lock_);
    if (!space_->isolate(extent)) return false;
  }
  empty_free_lists();
  return true;
}

void ListAllocator::end_isolation() {
  const LockGuard lock(space_lock_);
  space_->end_isolation();
}

std::vector<std::uint32_t> ListAllocator::give_up_free_extents() {
  complete_space();
  const LockGuard lock(space_lock_);
  return space_->give_up_clean();
}

std::uint64_t ListAllocator::spare_pages() {
  complete_space();
  const LockGuard lock(space_lock_);
  return space_->clean_pages();
}

}  // namespace pmfuse
