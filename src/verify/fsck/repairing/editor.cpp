#include "verify/fsck/repairing/editor.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>

#include "format/checksum.h"
#include "verify/fsck/reading/correction.h"

namespace pmfuse {

void Editor::store(Offset offset, std::uint64_t word) {
  pool_.medium().store(offset, word);
  pool_.medium().flush(FlushSite::kRepair, offset, sizeof word);
}

void Editor::update(Offset offset, std::uint64_t word) {
  if (pool_.medium().load(offset) != word) store(offset, word);
}

void Editor::write(Offset offset, const void* from, std::size_t bytes) {
  pool_.medium().copy(offset, from, bytes);
  pool_.medium().flush(FlushSite::kRepair, offset, bytes);
}

void Editor::store_link(Offset link, std::uint64_t word) {
  pool_.medium().store(latest_word_at(link), 0);
  store(link, word);
}

void Editor::correct_link(Offset link, Pointer pointer) {
  const bool has_sum = PageSum::in(pool_.medium().load(latest_word_at(link))).bytes != 0;
  if (!pointer || !has_sum) return set_link(link, pointer);
  store(link, seal(pointer.bits()));
}

void Editor::fence() {
  if (!pool_.medium().fence(FenceSite::kRepair))
    throw Damage{0, "a store could not be made durable"};
}

void Editor::write_twin(Offset inode, const InodeEdit& edit) {
  PmTwin twin = edit.image.twin;
  twin.attributes.checksum =
      twin_checksum(twin, inode, edit.image.generation, edit.image.birth_time);
  write(twin_at(inode, edit.twin), &twin, sizeof twin);
}

void Editor::select_twin(Offset inode, const InodeEdit& edit) {
  pool_.medium().store(inode + offsetof(PmInode, birth_time), edit.image.birth_time);
  store(inode, selector_word(edit.image.generation, edit.twin));
}

InodeEdit Editor::new_inode(std::uint16_t mode) {
  const std::uint64_t now = pack_time({std::time(nullptr)});
  const PmAttributes attributes{.mode = mode,
                                .uid = geteuid(),
                                .gid = getegid(),
                                .link_count = S_ISDIR(mode) ? 2U : 1U,
                                .access_time = now,
                                .modify_time = now,
                                .change_time = now};
  return {{allocator_.take_generation(), now, {attributes}}, 0};
}

InodeEdit Editor::new_gate(CofferId child) {
  InodeEdit edit = new_inode(S_IFDIR | 0700);
  edit.image.twin.attributes.flags = PmAttributes::kMountPoint;
  edit.image.twin.attributes.device = child;
  return edit;
}

bool Editor::grow() {
  if (quota_extents_ != 0 && extents_.size() >= quota_extents_) return false;
  const std::optional<std::uint32_t> extent = allocator_.take_extent(coffer_);
  if (extent) extents_.push_back(*extent);
  return extent.has_value();
}

std::optional<Offset> Editor::allocate(PageKind kind) {
  for (std::uint64_t& at = cursors_[kind]; at < extents_.size() * kPagesPerExtent || grow(); ++at) {
    const Offset page =
        extents_[at / kPagesPerExtent] * kExtentBytes + at % kPagesPerExtent * kPageBytes;
    if (!pool_.can_hold(page, kPageBytes) || !pool_.medium().probe(page, kPageBytes)) continue;
    const std::uint64_t word = claims_.word_for(page);
    if (kind == PageKind::kData) {
      if (word != 0) continue;
      claims_.add({page, map_word(kind)});
      return page;
    }
    const std::uint64_t free_slots = ~word & all_slots(kind);
    if ((word != 0 && kind_of(word) != kind) || free_slots == 0) continue;
    const Offset offset = page + std::countr_zero(free_slots) * slot_bytes(kind);
    claims_.add(SpaceClaim::slot(offset, kind));
    return offset;
  }
  return std::nullopt;
}

void Editor::release(SpaceClaim claim) {
  claims_.remove(claim);
  const auto extent = std::ranges::find(extents_, extent_of(claim.offset));
  const std::uint64_t at = (extent - extents_.begin()) * kPagesPerExtent;
  for (auto& [kind, cursor] : cursors_) cursor = std::min(cursor, at);
}

void Editor::reassign(SpaceClaim data) {
  claims_.remove({data.offset, claims_.word_for(data.offset)});
  claims_.add(data);
}

// A later check trusts a map only if the map has its header, and trusts both if the table names the
// owner. So the map's words become durable first, then its header, and then the owner word.
// A stale checksum goes with the header: until the repair ends the coffer is marked, as damaged or
// as unclean.
void Editor::write_maps() {
  const auto for_each_map = [&](const auto& visit) {
    for (const std::uint32_t extent : claims_.extents())
      visit(extent * kExtentBytes, *claims_.map_of(extent));
    fence();
  };
  for_each_map([&](Offset begin, const ClaimedMaps::Map& map) {
    for (std::uint64_t i = 1; i < map.size(); ++i) update(begin + i * 8, map[i]);
  });
  for_each_map([&](Offset begin, const ClaimedMaps::Map& map) {
    const std::uint64_t first = pool_.medium().load(begin);
    if (without_map_sum(first) != map[0] || has_wrong_map_sum(first, map.data(), extent_of(begin)))
      store(begin, map[0]);
  });
  for (const std::uint32_t extent : claims_.whole_extents())
    update(pool_.owner_word_at(extent), seal(coffer_ + kWholeExtent));
  for_each_map([&](Offset begin, const ClaimedMaps::Map&) {
    update(pool_.owner_word_at(extent_of(begin)), seal(coffer_));
  });
}

}  // namespace pmfuse
