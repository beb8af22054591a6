// Checking that each piece of a coffer's space has one use, and that the allocation maps say so.
//
// The walk claims the space of each object that it accepts. A second claim on the same space fails.
// That finds cross-links and cycles, and bounds the walk by the coffer's size whatever it holds.
//
// The first claim wins, and may be the wrong one: a damaged pointer in file A leads to a page of
// file B, and the walk meets A first. When B's claim then fails although the stored map supports
// it, the space is added to `contested`. The caller repeats the walk with that set, and the new
// walk grants contested space only to a claim that the map supports.
//
// A shared page takes any number of claims from links that have kSharedTag, and the claims are its
// count. A link without the tag joins them only if the stored count has room for it.
//
// A whole extent has no map to ask, so its pages vote: the extent goes to the chunk that points to
// most of them. If the table is in doubt too, "an ordinary extent" is one more candidate.
#pragma once

#include <bitset>
#include <set>

#include "verify/fsck/checking/finding_log.h"
#include "verify/fsck/reading/space_maps.h"

namespace pmfuse {

struct MapComparison {
  bool differ = false;
  std::uint64_t used_bytes = 0;
  std::uint64_t reclaimable_bytes = 0;
};

// What the earlier walks of a coffer have learnt.
struct Contests {
  std::set<Offset> space;
  // By extent, the winner of its vote. FileChunk() stands for an extent that is not whole.
  std::map<std::uint32_t, FileChunk> winners;

  std::size_t size() const { return space.size() + winners.size(); }
};

class SpaceChecker {
 public:
  // A link without kSharedTag, to a page whose map word has a count.
  struct UntaggedLink {
    Offset link;
    Route route;
    bool is_written;
  };

  SpaceChecker(const CofferScope& scope, FindingLog& log, Contests& contests)
      : scope_(scope),
        log_(log),
        contested_(contests.space),
        winners_(contests.winners),
        maps_(scope.pool, scope.id),
        claims_(scope.id) {}

  const StoredMaps& maps() const { return maps_; }
  const ClaimedMaps& claims() const { return claims_; }
  ClaimedMaps take_claims() && { return std::move(claims_); }

  // Returns false if the space has another use. A map word does not say whose a node is, nor which
  // name a directory should have, so for those `is_rightful` supplies the caller's own evidence.
  bool claim(
      SpaceClaim claim, Route route, absl::FunctionRef<bool()> is_rightful = [] { return true; });
  // For a file's link to a page outside whole extents. `own` is its claim if it shares nothing.
  bool claim_page(Offset link, Pointer pointer, SpaceClaim own, Route route);
  // By page.
  const std::multimap<Offset, UntaggedLink>& untagged_links() const { return untagged_; }
  // True once some page has two links.
  bool has_sharing() const { return has_sharing_; }
  // True if a pointer with kWholeTag may lead to that page: the table gives the coffer its extent
  // as whole, or the extent shows no sign of another use.
  bool may_be_in_whole(Pointer page, std::uint64_t index) const;
  bool has_lost_vote(Offset page, FileChunk user) const;
  bool claim_in_whole(Offset page, FileChunk user);
  // Ends the voting, once all that is reachable has been claimed. What salvage finds may be stale.
  void count_votes();
  // Visits the pages of the claimed whole extents that their files do not point to.
  void for_each_unused_whole_page(absl::FunctionRef<void(Offset page, FileChunk user)> visit) const;
  // Claims the space, if it is free, without regard to the stored map or to contests.
  void force_claim(SpaceClaim claim) { claims_.add(claim); }
  void force_whole(std::uint32_t extent, FileChunk user) { claims_.add_to_whole(extent, user); }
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
  MapComparison compare_maps(bool leaks_are_errors, bool sums_count);

 private:
  bool grant(SpaceClaim claim, bool is_in_map, Route route, absl::FunctionRef<bool()> is_rightful);
  void check_count(Offset page, std::uint64_t stored, Route route);
  void compare_map_sums(bool sums_count, MapComparison& total);
  void compare_whole_extents(bool leaks_are_errors, MapComparison& total);
  void compare_extent(std::uint64_t extent, bool leaks_are_errors, MapComparison& total);

  const CofferScope& scope_;
  FindingLog& log_;
  std::set<Offset>& contested_;
  std::map<std::uint32_t, FileChunk>& winners_;
  // By extent and candidate, the pages that it points to.
  std::map<std::uint32_t, std::map<FileChunk, std::bitset<kPagesPerExtent>>> votes_;
  bool has_counted_votes_ = false;
  const StoredMaps maps_;
  ClaimedMaps claims_;
  std::vector<SpaceClaim> rejected_;
  std::multimap<Offset, UntaggedLink> untagged_;
  bool has_sharing_ = false;
  bool includes_doubtful_extents_ = false;
};

}  // namespace pmfuse
