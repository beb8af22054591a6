#include "verify/fsck/reading/space_maps.h"

#include <algorithm>

#include "format/checksum.h"

namespace pmfuse {

std::uint64_t bytes_in(std::uint64_t word) {
  if (has_slots(kind_of(word))) return std::popcount(detail_of(word)) * slot_bytes(kind_of(word));
  return holds_data(kind_of(word)) ? kPageBytes : 0;
}

bool has_wrong_map_sum(std::uint64_t first_word, const void* map, std::uint32_t extent) {
  const std::uint64_t sum = (first_word & kMapSumMask) >> kMapSumShift;
  return sum != 0 && sum != map_checksum(static_cast<const std::byte*>(map), extent);
}

bool is_listed_as_whole(const Pool& pool, std::uint32_t extent) {
  const std::uint64_t word = read_owner_word(pool, extent);
  return is_sealed(word) && names_whole_extent(word & kValueMask);
}

CofferId coffer_named_by_map(const Pool& pool, std::uint32_t extent) {
  if (is_listed_as_whole(pool, extent)) return kNoCoffer;
  const std::uint64_t word = without_map_sum(read_word(pool, extent * kExtentBytes));
  const bool names_one = kind_of(word) == PageKind::kMap && can_be_coffer(pool, detail_of(word));
  return names_one ? static_cast<CofferId>(detail_of(word)) : kNoCoffer;
}

bool StoredMaps::is_well_formed(Offset page, std::uint64_t word) const {
  const std::uint64_t detail = detail_of(word);
  if (!pool_.can_hold(page, kPageBytes)) return false;
  if (has_slots(kind_of(word))) return detail != 0 && (detail & ~all_slots(kind_of(word))) == 0;
  if (links_in(word) != 0) return pool_.superblock().has(Feature::kClones);
  if (kind_of(word) != PageKind::kData) return false;
  // A direct client takes a page first, and stores the page's owner later.
  if (detail == 0) return true;
  // The owner of a leaked page may have been in an extent that has been given back.
  return can_be_coffer(pool_, owner_of(detail) / kExtentBytes);
}

StoredMaps::Owner StoredMaps::owner(std::uint64_t extent) const {
  const std::uint64_t word = load(pool_.owner_word_at(extent));
  if (word == seal(coffer_)) return Owner::kCoffer;
  return word == seal(kFreeExtent) ? Owner::kNobody : Owner::kUnknown;
}

ClaimedMaps::ClaimedMaps(CofferId coffer) : coffer_(coffer) {
  Map& home = open(coffer_);
  for (Offset page = coffer_at(coffer_); page < root_inode_at(coffer_); page += kPageBytes) {
    home[page % kExtentBytes / kPageBytes] = map_word(PageKind::kReserved);
  }
}

ClaimedMaps::Map& ClaimedMaps::open(std::uint64_t extent) {
  const auto [map, is_new] = maps_.try_emplace(extent);
  if (is_new) map->second[0] = map_word(PageKind::kMap, coffer_);
  return map->second;
}

bool ClaimedMaps::holds_objects(std::uint64_t extent) const {
  const Map* map = map_of(extent);
  return map != nullptr && std::any_of(map->begin() + 1, map->end(), std::identity());
}

std::vector<std::uint32_t> ClaimedMaps::extents() const {
  std::vector<std::uint32_t> extents;
  extents.reserve(maps_.size());
  for (const auto& [extent, map] : maps_) extents.push_back(static_cast<std::uint32_t>(extent));
  std::ranges::sort(extents);
  return extents;
}

bool ClaimedMaps::add(SpaceClaim claim) {
  const PageKind kind = claim.kind();
  if (has_slots(kind) && (claim.word & all_slots(kind)) == 0) return false;
  if (is_whole(extent_of(claim.offset))) return false;
  std::uint64_t& word = open(claim.offset / kExtentBytes)[claim.offset % kExtentBytes / kPageBytes];
  if (kind == PageKind::kShared && links_in(word) != 0 && links_in(word) < kShareCountMax) {
    word = shared_word(links_in(word) + 1);
    return true;
  }
  const bool shares_page = has_slots(kind) && kind_of(word) == kind && !claim.is_part_of(word);
  if (word != 0 && !shares_page) return false;
  word |= claim.word;
  return true;
}

bool ClaimedMaps::add_to_whole(std::uint32_t extent, FileChunk user) {
  return map_of(extent) == nullptr && whole_.try_emplace(extent, user).first->second == user;
}

std::vector<std::uint32_t> ClaimedMaps::whole_extents() const {
  std::vector<std::uint32_t> extents;
  extents.reserve(whole_.size());
  for (const auto& [extent, user] : whole_) extents.push_back(extent);
  return extents;
}

void ClaimedMaps::remove(SpaceClaim claim) {
  std::uint64_t& word = open(claim.offset / kExtentBytes)[claim.offset % kExtentBytes / kPageBytes];
  word &= ~detail_of(claim.word);
  if (detail_of(word) == 0) word = 0;
}

}  // namespace pmfuse
