// Checking that each piece of a coffer's space has one use, and that the allocation maps say so.
//
// The walk claims the space of each object that it accepts. A second claim on the same space fails.
// That finds cross-links and cycles, and bounds the walk by the coffer's size whatever it holds.
//
// The first claim wins, and may be the wrong one: a damaged pointer in file A leads to a page of
// file B, and the walk meets A first. When B's claim then fails although the stored map supports
// it, the space is added to `contested`. The caller repeats the walk with that set, and the new
// walk grants contested space only to a claim that the map supports.
#pragma once

#include <set>

#include "verify/fsck/checking/finding_log.h"
#include "verify/fsck/reading/space_maps.h"

namespace pmfuse {

struct MapComparison {
  bool differ = false;
  std::uint64_t used_bytes = 0;
  std::uint64_t reclaimable_bytes = 0;
};

class SpaceChecker {
 public:
  SpaceChecker(const CofferScope& scope, FindingLog& log, std::set<Offset>& contested)
      : scope_(scope),
        log_(log),
        contested_(contested),
        maps_(scope.pool, scope.id),
        claims_(scope.id) {}

  const StoredMaps& maps() const { return maps_; }
  const ClaimedMaps& claims() const { return claims_; }
  ClaimedMaps take_claims() && { return std::move(claims_); }

  // Returns false if the space has another use. A map word does not say whose a node is, nor which
  // name a directory should have, so for those `is_rightful` supplies the caller's own evidence.
  bool claim(
      SpaceClaim claim, Route route, absl::FunctionRef<bool()> is_rightful = [] { return true; });
  // True if a pointer with kWholeTag may lead to that page: the table gives the coffer its extent
  // as whole, or has lost its word for it.
  bool may_be_in_whole(Pointer page, std::uint64_t index) const;
  bool claim_in_whole(Offset page, Offset inode, std::uint64_t index) {
    return claims_.add_to_whole(extent_of(page), inode, index);
  }
  // Claims the space, if it is free, without regard to the stored map or to contests.
  void force_claim(SpaceClaim claim) { claims_.add(claim); }
  bool is_contested(Offset offset) const { return contested_.contains(offset); }
  // For a claimed object that will not be kept. The object stays claimed until release_rejected(),
  // so that the walk cannot visit it twice.
  void reject(SpaceClaim claim) { rejected_.push_back(claim); }
  void release_rejected();

  // An extent with a damaged word in the table, and no pointer into it, most likely has a stale
  // map. Once the walk has found something missing, such a map is worth reading all the same.
  void include_doubtful_extents() { includes_doubtful_extents_ = true; }
  // True if the extent's map is taken to describe this coffer.
  bool uses_extent(std::uint64_t extent) const;
  // True if the extent may be in use, but its map has been overwritten.
  bool has_lost_map(std::uint64_t extent) const;
  // False if the maps show that no such object is allocated.
  bool may_be_live(SpaceClaim claim) const;
  // How much the stored maps allocate that nothing has claimed.
  std::uint64_t unclaimed_bytes() const;

  // The last step: compares every extent's map and owner word with the claims.
  MapComparison compare_maps(bool leaks_are_errors);

 private:
  void compare_whole_extents(bool leaks_are_errors, MapComparison& total);
  void compare_extent(std::uint64_t extent, bool leaks_are_errors, MapComparison& total);

  const CofferScope& scope_;
  FindingLog& log_;
  std::set<Offset>& contested_;
  const StoredMaps maps_;
  ClaimedMaps claims_;
  std::vector<SpaceClaim> rejected_;
  bool includes_doubtful_extents_ = false;
};

}  // namespace pmfuse
