#include "check/space_maps.h"

namespace pmfuse {

std::uint64_t bytes_in(std::uint64_t word) {
  if (has_slots(kind_of(word))) return std::popcount(detail_of(word)) * slot_bytes(kind_of(word));
  return kind_of(word) == PageKind::kData ? kPageBytes : 0;
}

bool StoredMaps::is_well_formed(Offset page, std::uint64_t word) const {
  const std::uint64_t detail = detail_of(word);
  if (!pool_.can_hold(page, kPageBytes)) return false;
  if (has_slots(kind_of(word))) return detail != 0 && (detail & ~all_slots(kind_of(word))) == 0;
  return kind_of(word) == PageKind::kData && pool_.can_hold(owner_of(detail), kInodeBytes);
}

StoredMaps::Owner StoredMaps::owner(std::uint64_t extent) const {
  const std::uint64_t word = load(owner_word_at(extent));
  if (word == seal(pool_.root_coffer())) return Owner::kCoffer;
  return word == seal(kFreeExtent) ? Owner::kNobody : Owner::kUnknown;
}

Claims::Claims(const Pool& pool) : coffer_(pool.root_coffer()), maps_(pool.extent_count()) {
  Map& home = open(coffer_);
  for (Offset page = coffer_at(coffer_); page < root_inode_at(coffer_); page += kPageBytes) {
    home[page % kExtentBytes / kPageBytes] = map_word(PageKind::kReserved);
  }
}

Claims::Map& Claims::open(std::uint64_t extent) {
  if (!maps_[extent]) maps_[extent] = std::make_unique<Map>(Map{map_word(PageKind::kMap, coffer_)});
  return *maps_[extent];
}

bool Claims::add(Claim claim) {
  const PageKind kind = claim.kind();
  if (has_slots(kind) && (claim.word & all_slots(kind)) == 0) return false;
  std::uint64_t& word = open(claim.offset / kExtentBytes)[claim.offset % kExtentBytes / kPageBytes];
  const bool shares_page = has_slots(kind) && kind_of(word) == kind && !claim.is_part_of(word);
  if (word != 0 && !shares_page) return false;
  word |= claim.word;
  return true;
}

void Claims::remove(Claim claim) {
  std::uint64_t& word = open(claim.offset / kExtentBytes)[claim.offset % kExtentBytes / kPageBytes];
  word &= ~detail_of(claim.word);
  if (detail_of(word) == 0) word = 0;
}

}  // namespace pmfuse
