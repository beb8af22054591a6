#include "verify/fsck/checking/space_checker.h"

#include <algorithm>
#include <cstring>

namespace pmfuse {
namespace {

// What a well-formed map word allocates beyond the claims on its page.
std::uint64_t surplus_bytes(std::uint64_t stored, std::uint64_t claimed) {
  if (claimed == 0) return bytes_in(stored);
  const bool shares_page = has_slots(kind_of(stored)) && kind_of(stored) == kind_of(claimed);
  return shares_page ? bytes_in(stored & ~detail_of(claimed)) : 0;
}

}  // namespace

bool SpaceChecker::claim(SpaceClaim claim, Route route, absl::FunctionRef<bool()> is_rightful) {
  return grant(claim, maps_.has(claim), route, is_rightful);
}

bool SpaceChecker::claim_page(Offset link, Pointer pointer, SpaceClaim own, Route route) {
  const Offset page = own.offset;
  const std::uint64_t stored = maps_.word_for(page);
  const bool is_tagged = pointer.tag() == kSharedTag;
  const bool is_counted = links_in(stored) != 0 && maps_.is_well_formed(page, stored);
  if (!is_tagged && !is_counted) return grant(own, stored == own.word, route, [] { return true; });

  // A crash may leave the tag without the count, or the count without the tag.
  if (!grant(SpaceClaim::shared(page), is_counted || stored == own.word, route,
             [&] { return is_tagged; })) {
    return false;
  }
  if (!is_tagged) untagged_.insert({page, {link, route, (pointer.tag() & kUnwrittenTag) == 0}});
  check_count(page, stored, route);
  return true;
}

// After each claim on a shared page.
void SpaceChecker::check_count(Offset page, std::uint64_t stored, Route route) {
  const std::uint64_t links = links_in(claims_.word_for(page));
  if (links == 1) return;
  has_sharing_ = true;
  if (links == share_count_of(stored) + 1)
    log_.report(fault::kShareCount, map_word_at(page), route);
  if (is_contested(page)) return;
  // Only a written page can be shared. Earlier calls have asked that of the links in between.
  const auto [first, end] = untagged_.equal_range(page);
  if (first == end) return;
  if (links > share_count_of(stored) || !first->second.is_written ||
      !std::prev(end)->second.is_written) {
    contested_.insert(page);
  }
}

bool SpaceChecker::grant(SpaceClaim claim, bool is_in_map, Route route,
                         absl::FunctionRef<bool()> is_rightful) {
  if (has_lost_vote(claim.offset, {})) return false;
  // Claims of different kinds contest a whole page. The page's key is its offset plus one, which is
  // the offset of no slot.
  const Offset page_key = claim.offset / kPageBytes * kPageBytes + 1;
  if (!contested_.empty()) {
    if (contested_.contains(page_key) && !is_in_map) return false;
    if (contested_.contains(claim.offset) && !(is_in_map && is_rightful())) return false;
  }
  if (!claims_.add(claim)) {
    if (claims_.is_whole(extent_of(claim.offset))) {
      votes_[extent_of(claim.offset)][{}].set(claim.offset / kPageBytes % kPagesPerExtent);
      return false;
    }
    const bool same_kind = kind_of(claims_.word_for(claim.offset)) == claim.kind();
    if (is_in_map && is_rightful()) contested_.insert(same_kind ? claim.offset : page_key);
    return false;
  }
  if (!is_in_map && maps_.has_header(claim.offset / kExtentBytes)) {
    log_.report(fault::kNotInMap, map_word_at(claim.offset), route);
  }
  return true;
}

bool SpaceChecker::may_be_in_whole(Pointer page, std::uint64_t index) const {
  const std::uint32_t extent = extent_of(page.offset());
  if (scope_.pool.can_hold_page(page, index)) return true;
  if (!scope_.pool.fits_whole_extent(page.offset(), index) || extent == scope_.id) return false;
  const bool is_in_scope = std::ranges::binary_search(scope_.extents, extent);
  if (is_in_scope && maps_.owner(extent) == StoredMaps::Owner::kUnknown) return true;
  // Only reachable pointers may overrule a word that looks sound.
  return !has_counted_votes_ && (is_in_scope ? !maps_.has_header(extent) : scope_.is_free(extent));
}

bool SpaceChecker::has_lost_vote(Offset page, FileChunk user) const {
  const auto winner = winners_.find(extent_of(page));
  return winner != winners_.end() && winner->second != user;
}

bool SpaceChecker::claim_in_whole(Offset page, FileChunk user) {
  if (has_lost_vote(page, user)) return false;
  votes_[extent_of(page)][user].set(page / kPageBytes % kPagesPerExtent);
  return claims_.add_to_whole(extent_of(page), user);
}

void SpaceChecker::count_votes() {
  has_counted_votes_ = true;
  for (const auto& [extent, candidates] : votes_) {
    // A sound word in the table has a vote too, so one stray pointer cannot revive freed data.
    std::size_t most = maps_.owner(extent) != StoredMaps::Owner::kUnknown ? 1 : 0;
    if (const ClaimedMaps::Map* map = claims_.map_of(extent))
      most += std::ranges::count_if(*map, std::identity());
    if (candidates.contains({})) most += 1 + candidates.at({}).count();
    FileChunk winner;
    for (const auto& [user, pages] : candidates) {
      if (pages.count() <= most) continue;
      most = pages.count();
      winner = user;
    }
    if (winner != claims_.user_of(extent)) winners_.try_emplace(extent, winner);
  }
}

void SpaceChecker::for_each_unused_whole_page(
    absl::FunctionRef<void(Offset page, FileChunk user)> visit) const {
  for (const auto& [extent, candidates] : votes_) {
    if (!claims_.is_whole(extent)) continue;
    const auto pages = candidates.find(claims_.user_of(extent));
    for (std::uint64_t i = 0; pages != candidates.end() && i < kPagesPerExtent; ++i) {
      if (!pages->second[i]) visit(extent * kExtentBytes + i * kPageBytes, pages->first);
    }
  }
}

void SpaceChecker::release_rejected() {
  for (const SpaceClaim& claim : std::exchange(rejected_, {})) claims_.remove(claim);
}

bool SpaceChecker::uses_extent(std::uint64_t extent) const {
  if (claims_.is_whole(extent)) return false;
  const StoredMaps::Owner owner = maps_.owner(extent);
  return claims_.map_of(extent) != nullptr || owner == StoredMaps::Owner::kCoffer ||
         (includes_doubtful_extents_ && owner == StoredMaps::Owner::kUnknown &&
          maps_.has_header(extent));
}

// If the extent table is damaged too, every extent that was never used looks like this.
bool SpaceChecker::has_lost_map(std::uint64_t extent) const {
  return !maps_.has_header(extent) && !claims_.is_whole(extent) &&
         (uses_extent(extent) || maps_.owner(extent) == StoredMaps::Owner::kUnknown);
}

bool SpaceChecker::may_be_live(SpaceClaim claim) const {
  const std::uint64_t extent = claim.offset / kExtentBytes;
  if (!maps_.has_header(extent)) return has_lost_map(extent);
  return maps_.has(claim) &&
         (uses_extent(extent) || maps_.owner(extent) != StoredMaps::Owner::kNobody);
}

std::uint64_t SpaceChecker::unclaimed_bytes() const {
  std::uint64_t bytes = 0;
  for (const std::uint32_t extent : scope_.extents) {
    if (!uses_extent(extent)) continue;
    const Offset begin = extent * kExtentBytes;
    const ClaimedMaps::Map* map = claims_.map_of(extent);
    if (map != nullptr && !scope_.pool.medium().is_lost(begin, kPageBytes) &&
        std::memcmp(map->data(), scope_.pool.medium().bytes_at(begin), kPageBytes) == 0) {
      continue;
    }
    for (Offset page = begin; page < begin + kExtentBytes; page += kPageBytes) {
      bytes += surplus_bytes(maps_.word_for(page), claims_.word_for(page));
    }
  }
  return bytes;
}

MapComparison SpaceChecker::compare_maps(bool leaks_are_errors, bool sums_count) {
  MapComparison total;
  for (const std::uint32_t extent : scope_.extents) compare_extent(extent, leaks_are_errors, total);
  compare_whole_extents(leaks_are_errors, total);
  compare_map_sums(sums_count, total);
  return total;
}

// A wrong sum goes even if it does not count now, since a repair leaves the coffer clean.
void SpaceChecker::compare_map_sums(bool sums_count, MapComparison& total) {
  const bool may_have_sums = scope_.pool.superblock().has(Feature::kChecksums);
  for (const std::uint32_t extent : claims_.extents()) {
    const Offset map = extent * kExtentBytes;
    if (!maps_.has_header(extent) || scope_.pool.medium().is_lost(map, kPageBytes) ||
        !has_wrong_map_sum(maps_.load(map), scope_.pool.medium().bytes_at(map), extent)) {
      continue;
    }
    total.differ = true;
    if (!may_have_sums) log_.report(fault::kMap, map, {});
    if (sums_count && log_.errors().empty()) log_.report(fault::kMapSum, map, {});
  }
}

void SpaceChecker::compare_whole_extents(bool leaks_are_errors, MapComparison& total) {
  for (const std::uint32_t extent : claims_.whole_extents()) {
    total.used_bytes += kExtentBytes;
    // The check of the table has reported a word that is not even sound.
    if (maps_.owner(extent) != StoredMaps::Owner::kUnknown)
      log_.report(fault::kTable, scope_.pool.owner_word_at(extent), {});
    total.differ |= maps_.load(scope_.pool.owner_word_at(extent)) != seal(scope_.id + kWholeExtent);
  }
  for (const std::uint32_t extent : scope_.whole_extents) {
    if (claims_.is_whole(extent)) continue;
    total.differ = true;
    total.reclaimable_bytes += kExtentBytes;
    if (leaks_are_errors) log_.report(fault::kLeak, extent * kExtentBytes, {});
  }
}

// claim() has already reported the claimed objects that the map lacks.
void SpaceChecker::compare_extent(std::uint64_t extent, bool leaks_are_errors,
                                  MapComparison& total) {
  if (claims_.is_whole(extent)) return;
  const StoredMaps::Owner owner = maps_.owner(extent);
  if (owner != StoredMaps::Owner::kCoffer) {
    if (claims_.map_of(extent) == nullptr) return;
    if (owner == StoredMaps::Owner::kNobody)
      log_.report(fault::kTable, scope_.pool.owner_word_at(extent), {});
    total.differ = true;
  }

  const Offset begin = extent * kExtentBytes;
  const ClaimedMaps::Map& map = claims_.open(extent);
  std::optional<Offset> malformed;
  std::optional<Offset> leaked;
  std::optional<Offset> overcounted;
  for (std::uint64_t i = 0; i < kPagesPerExtent; ++i) {
    const Offset page = begin + i * kPageBytes;
    const std::uint64_t stored =
        i == 0 ? without_map_sum(maps_.load(begin)) : maps_.load(begin + i * 8);
    if (map[i] != 0) total.used_bytes += bytes_in(map[i]);
    if (stored == map[i]) [[likely]]
      continue;
    total.differ = true;
    if (stored == 0 ? !scope_.pool.can_hold(page, kPageBytes)
                    : !maps_.is_well_formed(page, stored)) {
      malformed = malformed.value_or(map_word_at(page));
    } else if (const std::uint64_t bytes = surplus_bytes(stored, map[i]); bytes != 0) {
      total.reclaimable_bytes += bytes;
      leaked = leaked.value_or(page);
    } else if (links_in(stored) > share_count_of(map[i])) {
      overcounted = overcounted.value_or(map_word_at(page));
    }
  }
  if (malformed) log_.report(fault::kMap, *malformed, {});
  if (leaked && leaks_are_errors) log_.report(fault::kLeak, *leaked, {});
  if (overcounted && leaks_are_errors) log_.report(fault::kShareCount, *overcounted, {});
}

}  // namespace pmfuse
