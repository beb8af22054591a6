#include "core/structures/draft.h"

#include "core/alloc/maps.h"

namespace pmfuse {

Draft::~Draft() {
  if (published_) return;
  for (const NewObject& object : delta_.allocated) allocator_.free({&object.allocation, 1});
  for (const Allocation& pages : shared_) unmark_shared(pool().medium(), pages);
}

Offset Draft::new_slot(PageKind kind) {
  Allocation slot = allocator_.take_slot(kind);
  // Free space can go bad too. The allocator drops a slot that is lost when it is freed.
  while (!pool().medium().probe(slot.offset, slot.bytes())) {
    allocator_.free({&slot, 1});
    slot = allocator_.take_slot(kind);
  }
  delta_.allocated.push_back({slot});
  return slot.offset;
}

Offset Draft::new_node() {
  const Offset node = new_slot(lines_for(sizeof(PmTreeNode)));
  static constexpr PmTreeNode kEmpty{};
  copy_cached({node, &kEmpty, sizeof kEmpty});
  return node;
}

Allocation Draft::new_pages(std::uint64_t wanted, Offset inode, std::uint64_t page_index,
                            const Placement& placement) {
  Allocation pages = allocator_.take_pages(placement, wanted);
  // A probe would slow file data down, so its writer asks afterwards instead.
  const bool may_be_xattr = page_index >= PmValue::kFirstPageIndex;
  const Medium& medium = pool().medium();
  while (may_be_xattr ? !medium.probe(pages.offset, pages.bytes())
                      : medium.is_lost(pages.offset, pages.bytes())) {
    allocator_.free({&pages, 1});
    pages = allocator_.take_pages(placement, wanted);
  }
  delta_.allocated.push_back({pages, inode, page_index});
  return pages;
}

void Draft::copy_cached(const Copy& copy) {
  Medium& medium = pool().medium();
  if (copy.from == nullptr) {
    medium.zero(copy.offset, copy.bytes);
  } else {
    medium.copy(copy.offset, copy.from, copy.bytes);
  }
  delta_.dirty.push_back({copy.offset, copy.bytes});
}

void Draft::copy_data_cached(const Copy& copy) {
  Medium& medium = pool().medium();
  medium.access_guarded(copy.offset, copy.bytes, [&](Offset part, std::uint64_t bytes) {
    if (copy.from == nullptr) return medium.zero(part, bytes);
    medium.copy(part, static_cast<const std::byte*>(copy.from) + (part - copy.offset), bytes);
  });
  delta_.dirty.push_back({copy.offset, copy.bytes});
}

std::uint32_t Draft::share(const Allocation& pages) {
  shared_.reserve(shared_.size() + 1);
  const Allocation raised =
      shared_.emplace_back(Allocation{pages.offset, mark_shared(pool(), pages)});
  depend_on({map_offset_of(raised), map_bytes_of(raised)});
  return raised.count;
}

bool Draft::set_sum(Offset link, PageSum sum) {
  if (!is_in_new_slot(link)) {
    delta_.sums.push_back({link, latest_word(get(link), epoch()), sum.word()});
    return false;
  }
  pool().medium().store(latest_word_at(link), sum.word());
  return true;
}

void Draft::set(Offset link, Pointer first, std::uint64_t count) {
  if (!is_in_new_slot(link)) {
    delta_.links.push_back({link, first, count});
    return;
  }
  // Nothing reaches a new object yet, so its links start out durable, and are flushed with it.
  for (std::uint64_t i = 0; i < count; ++i)
    pool().medium().store(link + i * sizeof(PmLink), seal(first.in_run(i).bits()));
}

bool Draft::is_in_new_slot(Offset link) const {
  return std::ranges::any_of(delta_.allocated, [&](const NewObject& object) {
    return object.allocation.kind != PageKind::kData &&
           link - object.allocation.offset < object.allocation.bytes();
  });
}

void Draft::free(const Allocation& allocation) { delta_.freed.push_back(allocation); }

void Draft::publish() {
  published_ = true;
  Medium& medium = pool().medium();
  for (const LinkChange& change : delta_.links) {
    for (std::uint64_t i = 0; i < change.count; ++i) {
      // With no epoch only the durable word will change. Clearing the latest word keeps an old
      // one from coming back to life when the epochs wrap.
      const std::uint64_t word =
          epoch() == kNoEpoch ? 0 : latest_word(change.first.in_run(i), epoch());
      medium.store(latest_word_at(change.link + i * sizeof(PmLink)), word);
    }
  }
}

}  // namespace pmfuse
