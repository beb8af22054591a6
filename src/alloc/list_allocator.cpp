#include "alloc/list_allocator.h"

#include <mutex>

#include "base/cpu.h"

namespace pmfuse {
namespace {

// A CPU takes this many pages at once, so that CPUs seldom share the lock or a line of a map.
constexpr std::uint64_t kRefillPages = 32;
constexpr std::size_t kRefillSlots = 32;
constexpr std::size_t kListSlotsMax = 256;

}  // namespace

ListAllocator::ListAllocator(const Pool& pool, ExtentTable& table, unsigned cpus)
    : medium_(pool.medium()),
      table_(table),
      coffer_(pool.coffer()),
      cpus_(cpus),
      space_(pool, table, coffer_) {}

ListAllocator::Cpu& ListAllocator::this_cpu() { return cpus_[current_cpu() % cpus_.size()]; }

template <class Pop>
Allocation ListAllocator::take(const Pop& pop) {
  for (const bool last_try : {false, true}) {
    if (last_try) empty_free_lists();
    Cpu& cpu = this_cpu();
    const std::scoped_lock lock(cpu.lock);
    if (const Allocation taken = pop(cpu); taken.count != 0) return taken;
  }
  throw OutOfSpace{};
}

Allocation ListAllocator::take_pages(std::uint64_t wanted) {
  return take([&](Cpu& cpu) { return pop_pages(cpu, Head::kData, wanted); });
}

Allocation ListAllocator::take_slot(PageKind kind) {
  return take([&](Cpu& cpu) { return pop_slot(cpu, kind); });
}

Allocation ListAllocator::pop_pages(Cpu& cpu, Head head, std::uint64_t wanted) {
  Allocation& run = cpu.pages[static_cast<std::size_t>(head)];
  if (run.count == 0) {
    const std::scoped_lock lock(shared_lock_);
    run = space_.take_pages(head, std::max(wanted, kRefillPages));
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
    const std::scoped_lock lock(shared_lock_);
    while (list.size() < kRefillSlots) {
      const std::optional<FreeSlots> slots = space_.take_slots(kind);
      if (!slots) break;
      add(*slots);
    }
  }
  if (list.empty()) {
    const Allocation pages =
        pop_pages(cpu, Head::kMetadata,
                  std::max<std::uint64_t>(1, kRefillSlots * slot_bytes(kind) / kPageBytes));
    for (std::uint64_t i = 0; i < pages.count; ++i)
      add({pages.offset + i * kPageBytes, all_slots(kind)});
  }
  if (list.empty()) {
    // Looking for pages has read every map, and may have found slots.
    const std::scoped_lock lock(shared_lock_);
    if (const std::optional<FreeSlots> slots = space_.take_slots(kind)) add(*slots);
  }
  std::reverse(list.begin(), list.end());  // Hand them out in rising order.
}

void ListAllocator::give_back(std::span<const Allocation> allocations) {
  Cpu& cpu = this_cpu();
  const std::scoped_lock lock(cpu.lock);
  bool has_pages = false;
  for (const Allocation& allocation : allocations) {
    if (allocation.kind == PageKind::kData) {
      has_pages = true;
      continue;
    }
    if (allocation.kind == PageKind::kInodes) --cpu.inodes;
    std::vector<Offset>& list = cpu.slots[slot_kind_index(allocation.kind)];
    list.push_back(allocation.offset);
    if (list.size() > kListSlotsMax) spill_slots(cpu, allocation.kind, kRefillSlots);
  }
  if (!has_pages) return;
  const std::scoped_lock shared(shared_lock_);
  for (const Allocation& allocation : allocations) {
    if (allocation.kind == PageKind::kData) space_.give_pages(allocation.offset, allocation.count);
  }
}

// Returns all but the `keep` most recently freed slots.
void ListAllocator::spill_slots(Cpu& cpu, PageKind kind, std::size_t keep) {
  std::vector<Offset>& list = cpu.slots[slot_kind_index(kind)];
  if (list.size() <= keep) return;
  const auto end = list.end() - static_cast<std::ptrdiff_t>(keep);
  const std::scoped_lock lock(shared_lock_);
  for (auto slot = list.begin(); slot != end;) {
    FreeSlots slots{*slot / kPageBytes * kPageBytes, 0};
    for (; slot != end && *slot - slots.page < kPageBytes; ++slot)
      slots.bits |= slot_bit(kind, *slot);
    space_.give_slots(kind, slots);
  }
  list.erase(list.begin(), end);
}

void ListAllocator::empty_free_lists() {
  for (Cpu& cpu : cpus_) {
    const std::scoped_lock lock(cpu.lock);
    for (std::size_t i = 0; i < kSlotKindCount; ++i) spill_slots(cpu, slot_kind_at(i), 0);
    const std::scoped_lock shared(shared_lock_);
    for (Allocation& run : cpu.pages) {
      if (run.count != 0) space_.give_pages(run.offset, run.count);
      run = {};
    }
  }
}

void ListAllocator::load_slowly(Offset offset) {
  const std::scoped_lock lock(shared_lock_);
  const auto extent = static_cast<std::uint32_t>(offset / kExtentBytes);
  space_.load(extent);
  if (space_.state(extent) != FreeSpace::State::kReady)
    throw Damage{offset, "pointer into a free extent"};
}

bool ListAllocator::load_next_map() {
  const std::scoped_lock lock(shared_lock_);
  return space_.load_next();
}

bool ListAllocator::claim(std::span<const std::uint32_t> extents) {
  const std::scoped_lock lock(claim_lock_);
  // Another thread may have claimed some while we waited.
  std::vector<std::uint32_t> ours;
  std::ranges::copy_if(extents, std::back_inserter(ours),
                       [&](std::uint32_t extent) { return needs_claim(extent * kExtentBytes); });
  if (!table_.claim(coffer_, ours)) return false;
  for (const std::uint32_t extent : ours) space_.set_claimed(extent);
  return true;
}

Allocator::Usage ListAllocator::usage() {
  while (load_next_map()) {
  }
  empty_free_lists();
  std::int64_t inodes = 0;
  for (Cpu& cpu : cpus_) {
    const std::scoped_lock lock(cpu.lock);
    inodes += cpu.inodes;
  }
  const std::scoped_lock lock(shared_lock_);
  return {space_.free_pages(), space_.inodes_when_loaded() + inodes};
}

}  // namespace pmfuse
