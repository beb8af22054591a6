#include "structures/draft.h"

namespace pmfuse {

Draft::~Draft() {
  if (published_) return;
  for (const NewObject& object : delta_.allocated) allocator_.give_back({&object.allocation, 1});
}

Offset Draft::new_slot(PageKind kind) {
  const Allocation slot = allocator_.take_slot(kind);
  delta_.allocated.push_back({slot});
  return slot.offset;
}

Offset Draft::new_node() {
  const Offset node = new_slot(lines_for(sizeof(PmNode)));
  static constexpr PmNode kEmpty{};
  copy_cached({node, &kEmpty, sizeof kEmpty});
  return node;
}

Allocation Draft::new_pages(std::uint64_t wanted, Offset inode, std::uint64_t page_index,
                            const Placement& placement) {
  const Allocation pages = allocator_.take_pages(placement, wanted);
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
      medium.store(change.link + i * sizeof(PmLink) + offsetof(PmLink, latest), word);
    }
  }
}

}  // namespace pmfuse
