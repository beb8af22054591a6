// Whose each extent is, worked out from two sources: its word in the extent table, and the first
// word of its map.
//
// A map can be stale. An extent that was given back, a deleted coffer and an earlier pool
// all leave maps that name a coffer, and ids are used again. So a map's word only says which coffer
// may reach into the extent. The extent becomes that coffer's if the coffer's walk does reach it.
#pragma once

#include <set>

#include "verify/fsck/reading/scope.h"
#include "verify/fsck/reading/space_maps.h"

namespace pmfuse {

// The first word of the extent table that no pool can have. Only the table is read.
std::optional<Offset> first_bad_table_word(const Pool& pool);

class Ownership {
 public:
  explicit Ownership(const Pool& pool);

  // True if only a walk can tell whose some extents are.
  bool has_doubts() const { return !ownerless_.empty() || !disputed_.empty(); }
  // A word of the table that looks sound, and has lost against the other evidence.
  std::optional<Offset> overruled_word() const { return overruled_; }

  // The ids that the table or a map has named.
  std::vector<CofferId> named_coffers() const;
  bool is_in_table(CofferId id) const { return in_table_.contains(id); }
  // The coffer that may use that offset, if any.
  CofferId owner_at(Offset offset) const {
    return offset < pool_.size_bytes() ? owners_[extent_of(offset)] : kNoCoffer;
  }
  // True unless that extent is out of bounds, known to be free, or somebody else's.
  bool can_be_home(CofferId id) const;
  // Takes the home out of reach of other coffers.
  void reserve_home(CofferId id);

  // A coffer's extents, and until close_scope() also the extents for which neither source names an
  // owner.
  CofferScope open_scope(CofferId id);
  // Of the extents without an owner, the coffer keeps those in which its walk has claimed
  // something.
  void close_scope(CofferId id, const ClaimedMaps& claims);
  // Where the two sources differ and the table's coffer has claimed nothing, the map wins.
  void settle_disputes();

  void give(std::uint32_t extent, CofferId owner);

 private:
  bool is_credible(std::uint32_t extent, CofferId owner) const;

  const Pool& pool_;
  OwnerArray owners_;
  std::map<CofferId, std::vector<std::uint32_t>> extents_;
  std::map<CofferId, std::vector<std::uint32_t>> whole_extents_;
  std::set<CofferId> in_table_;
  std::vector<std::uint32_t> ownerless_;
  std::map<std::uint32_t, CofferId> disputed_;  // With the coffer that the map names.
  std::optional<Offset> overruled_;
};

}  // namespace pmfuse
