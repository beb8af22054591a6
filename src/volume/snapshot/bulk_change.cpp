#include "volume/snapshot/bulk_change.h"

#include <set>

#include "core/alloc/maps.h"
#include "core/fs/clone.h"
#include "core/fs/transaction.h"
#include "volume/cleaner/sharers.h"
#include "volume/coffer.h"

namespace pmfuse {

BulkChange::~BulkChange() {
  if (is_kept_) return;
  for (const Allocation& pages : shared_) unmark_shared(medium_, pages);
  // A raised count may have reached the medium, and would outlast a clean unmount.
  if (!persist_maps(extents())) call_.fs.health.report(kMediumFailed);
  for_each_object([&](const NewObject& object) { allocator_.free({&object.allocation, 1}); });
}

Allocation BulkChange::take(absl::FunctionRef<Allocation()> try_once) {
  for (Tries tries;;) {
    if (const Result<> hope = tries.prepare_next(call_); !hope) throw CallAborted{hope.error()};
    try {
      return try_once();
    } catch (const OutOfSpace&) {
      continue;
    }
  }
}

Allocation BulkChange::take_slot(PageKind kind) {
  return take([&] { return allocator_.take_slot(kind); });
}

Allocation BulkChange::take_pages(const Placement& placement, std::uint64_t wanted) {
  const Allocation pages = take([&] { return allocator_.take_pages(placement, wanted); });
  std::ignore = medium_.probe(pages.offset, pages.bytes());  // The draft passes over lost pages.
  return pages;
}

void BulkChange::edit(absl::FunctionRef<void(Draft&)> make) {
  Delta delta;
  Draft draft(View(call_.fs.pool, kNoEpoch), *this, delta);
  make(draft);
  draft.publish();
  for (const NewObject& object : delta.allocated) add(object);
  for (const auto& [link, first, count] : delta.links) {
    for (std::uint64_t i = 0; i < count; ++i)
      medium_.store(link + i * sizeof(PmLink), seal(first.in_run(i).bits()));
  }
}

void BulkChange::add(const NewObject& object) {
  const Allocation& slot = object.allocation;
  if (slot.kind == PageKind::kData) return pages_.push_back(object);
  std::vector<Range>& runs = slots_[slot_kind_index(slot.kind)];
  if (runs.empty() || runs.back().offset + runs.back().bytes != slot.offset)
    runs.push_back({slot.offset, 0});
  runs.back().bytes += slot.bytes();
}

std::uint32_t BulkChange::share(const Allocation& pages, Offset first_link) {
  const std::uint32_t count = mark_shared(call_.fs.pool, pages);
  if (count == 0) return 0;
  if (shared_.empty()) Coffer::of(call_).cleaner.sharers().forget();
  shared_.push_back({pages.offset, count});
  tag_as_shared(call_.fs.pool, first_link, count);
  depend_on({first_link, count * sizeof(PmLink)});
  return count;
}

void BulkChange::for_each_object(absl::FunctionRef<void(const NewObject&)> visit) const {
  for (const NewObject& pages : pages_) visit(pages);
  for (std::size_t index = 0; index < kSlotKindCount; ++index) {
    const PageKind kind = slot_kind_at(index);
    for (const Range& run : slots_[index]) {
      for (Offset slot = run.offset; slot < run.offset + run.bytes; slot += slot_bytes(kind))
        visit({{slot, 1, kind}});
    }
  }
}

// Those whose maps change.
std::vector<std::uint32_t> BulkChange::extents() const {
  std::set<std::uint32_t> all;
  std::uint32_t last = 0;
  const auto note = [&](Offset offset) {
    if (std::exchange(last, extent_of(offset)) != extent_of(offset)) all.insert(last);
  };
  for (const Allocation& pages : shared_) note(pages.offset);
  for (const NewObject& pages : pages_) note(pages.allocation.offset);
  for (const std::vector<Range>& runs : slots_) {
    for (const Range& run : runs) note(run.offset);
  }
  return {all.begin(), all.end()};
}

bool BulkChange::persist_maps(std::span<const std::uint32_t> extents) {
  for (const std::uint32_t extent : extents)
    medium_.flush(FlushSite::kSnapshot, extent * kExtentBytes, kPageBytes);
  return medium_.fence(FenceSite::kSnapshot);
}

void BulkChange::persist() {
  is_kept_ = true;
  const std::vector<std::uint32_t> changed = extents();
  if (!claim(changed)) throw Damage(kMediumFailed);
  for_each_object([&](const NewObject& object) {
    mark_allocated(medium_, object.allocation, object.inode, object.page_index);
  });
  for (const Offset page : shared_new_) {
    if (mark_shared(call_.fs.pool, {page, 1}) == 0) throw Damage{page, "a page has too many links"};
  }

  const auto flush = [&](const Range& range) {
    medium_.flush(FlushSite::kSnapshot, range.offset, range.bytes);
  };
  for (const NewObject& pages : pages_) flush({pages.allocation.offset, pages.allocation.bytes()});
  for (const std::vector<Range>& runs : slots_) std::ranges::for_each(runs, flush);
  std::ranges::for_each(other_stores_, flush);
  // A fence covers only its own thread, and another may run the round that points here.
  if (!persist_maps(changed)) throw Damage(kMediumFailed);

  // With several processes a new inode cannot be found by number until it has been found by name.
  if (call_.coordination.is_single_process) return;
  for_each_object([&](const NewObject& object) {
    if (object.allocation.kind == PageKind::kInodes)
      call_.try_pin(object.allocation.offset, PinSource::kName);
  });
}

}  // namespace pmfuse
