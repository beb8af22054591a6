#include "verify/fsck/reading/ownership.h"

#include <algorithm>

#include "verify/fsck/reading/correction.h"

namespace pmfuse {

namespace {

bool can_be_whole(const Pool& pool, std::uint32_t extent, std::uint64_t owner) {
  return names_whole_extent(owner) && pool.fits_whole_extent(extent * kExtentBytes, 0) &&
         can_be_coffer(pool, owner - kWholeExtent) && owner - kWholeExtent != extent;
}

}  // namespace

std::optional<Offset> first_bad_table_word(const Pool& pool) {
  const auto is_possible = [&](std::uint32_t extent, std::uint64_t word) {
    if (pool.table().is_pool_extent(extent)) return word == seal(kPoolExtent);
    if (extent == pool.root_coffer()) return word == seal(extent);
    const std::uint64_t owner = word & kValueMask;
    if (word == seal(kFreeExtent) || word == seal(pool.root_coffer())) return true;
    const std::uint64_t coffer = can_be_whole(pool, extent, owner) ? owner - kWholeExtent : owner;
    return is_sealed(word) && can_be_coffer(pool, coffer) &&
           read_owner_word(pool, coffer) == seal(coffer);
  };
  for (std::uint32_t extent = 0; extent < pool.extent_count(); ++extent) {
    if (!is_possible(extent, read_owner_word(pool, extent))) return pool.owner_word_at(extent);
  }
  return std::nullopt;
}

Ownership::Ownership(const Pool& pool) : pool_(pool), owners_(pool.extent_count()) {
  give(pool.root_coffer(), pool.root_coffer());
  for (std::uint32_t extent = pool.root_coffer() + 1; extent < pool.extent_count(); ++extent) {
    if (pool.table().is_pool_extent(extent)) continue;
    const std::uint64_t listed =
        correct_word(read_owner_word(pool, extent), [&](std::uint64_t owner) {
          return owner == kFreeExtent || owner < pool.extent_count() ||
                 can_be_whole(pool, extent, owner);
        }).value_or(0);
    // Such an extent has no map to compare with.
    if (can_be_whole(pool, extent, listed)) {
      give(extent, static_cast<CofferId>(listed));
      continue;
    }
    const CofferId named = coffer_named_by_map(pool, extent);
    if (can_be_coffer(pool, listed)) {
      const auto owner = static_cast<CofferId>(listed);
      if (is_credible(extent, owner)) {
        give(extent, owner);
        in_table_.insert(owner);
        if (named != owner && named != kNoCoffer) disputed_[extent] = named;
        continue;
      }
      overruled_ = pool_.owner_word_at(extent);
    }
    if (named != kNoCoffer) {
      give(extent, named);
    } else if (listed == kFreeExtent) {
      owners_.set(extent, kFreeExtent);
    } else {
      ownerless_.push_back(extent);
    }
  }
}

// Taking an extent for a home would be the worst mistake: a repair writes a header there.
bool Ownership::is_credible(std::uint32_t extent, CofferId owner) const {
  const CofferId named = coffer_named_by_map(pool_, extent);
  if (owner == named || owner == pool_.root_coffer()) return true;
  if (owner != extent) return read_owner_word(pool_, owner) == seal(owner);
  return named == kNoCoffer ||
         read_word(pool_, map_word_at(coffer_at(owner))) == map_word(PageKind::kReserved);
}

std::vector<CofferId> Ownership::named_coffers() const {
  std::vector<CofferId> ids;
  ids.reserve(extents_.size());
  for (const auto& [id, extents] : extents_) ids.push_back(id);
  return ids;
}

bool Ownership::can_be_home(CofferId id) const {
  return can_be_coffer(pool_, id) &&
         (owners_[id] == id || std::ranges::binary_search(ownerless_, id));
}

void Ownership::reserve_home(CofferId id) {
  if (std::erase(ownerless_, id) != 0) give(id, id);
}

CofferScope Ownership::open_scope(CofferId id) {
  CofferScope scope{owners_.view(pool_, id), id, extents_[id]};
  scope.whole_extents = whole_extents_[id];
  scope.is_free = [this](std::uint32_t extent) { return owners_[extent] == kFreeExtent; };
  for (const std::uint32_t extent : ownerless_) {
    owners_.set(extent, id);
    scope.extents.push_back(extent);
  }
  std::ranges::sort(scope.extents);
  return scope;
}

void Ownership::close_scope(CofferId id, const ClaimedMaps& claims) {
  std::erase_if(ownerless_, [&](std::uint32_t extent) {
    owners_.set(extent, kNoCoffer);
    if (claims.map_of(extent) != nullptr) give(extent, id);
    if (claims.is_whole(extent)) give(extent, id + kWholeExtent);
    return owners_[extent] != kNoCoffer;
  });
  for (const std::uint32_t extent : claims.whole_extents()) {
    if (owners_[extent] == kFreeExtent) give(extent, id + kWholeExtent);
  }
  std::erase_if(disputed_,
                [&](const auto& dispute) { return claims.holds_objects(dispute.first); });
}

void Ownership::settle_disputes() {
  for (const auto& [extent, named] : std::exchange(disputed_, {})) {
    std::erase(extents_[owners_[extent]], extent);
    give(extent, named);
    overruled_ = pool_.owner_word_at(extent);
  }
}

void Ownership::give(std::uint32_t extent, CofferId owner) {
  owners_.set(extent, owner);
  (names_whole_extent(owner) ? whole_extents_ : extents_)[coffer_named_by(owner)].push_back(extent);
}

}  // namespace pmfuse
