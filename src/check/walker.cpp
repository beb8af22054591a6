#include "check/walker.h"

#include <climits>

#include <fmt/core.h>

namespace pmfuse {

Survey survey_pool(const Pool& pool, const PoolState& state,
                   const std::function<void(const FsckProgress&)>& progress, unsigned pass) {
  constexpr int kWalksMax = 4;
  std::set<Offset> contested;
  for (int walk = 1;; ++walk) {
    const std::size_t known = contested.size();
    Survey survey = Walker(pool, state, contested).run(progress, pass);
    if (contested.size() == known || walk == kWalksMax) return survey;
  }
}

Walker::Walker(const Pool& pool, const PoolState& state, std::set<Offset>& contested)
    : pool_(pool),
      state_(state),
      maps_(pool),
      root_(root_inode_at(pool.root_coffer())),
      contested_(contested),
      survey_{
          .claims = Claims(pool), .plan = {.words = state.corrections}, .errors = state.errors} {}

Survey Walker::run(const std::function<void(const FsckProgress&)>& progress, unsigned pass) && {
  if (progress) {
    on_progress_ = &progress;
    progress_.pass = pass;
    count_inodes_for_progress();
    progress(progress_);
  }
  visit_root();
  walk_queued_directories();

  // After a crash, what the walk did not reach is a leak. But once there is damage, or if the pool
  // was clean, it may be somebody's files.
  const bool met_damage = !survey_.errors.empty() || link_counts_differ();
  const bool salvages = met_damage || (state_.is_clean() && unclaimed_bytes() != 0);
  if (salvages) salvage();
  settle_link_counts();
  settle_generations();
  plan_indexes();
  for (const Claim& claim : discarded_) claims_.remove(claim);
  if (salvages) collect_remnants();

  // What other errors leave behind is not worth a finding of its own.
  const bool leaks_are_errors = state_.is_clean() && survey_.errors.empty();
  for (std::uint64_t extent = 0; extent < pool_.extent_count(); ++extent) {
    audit_extent(extent, leaks_are_errors);
  }
  if (progress) progress({pass, progress_.inodes_total, progress_.inodes_total});
  return std::move(survey_);
}

void Walker::walk_queued_directories() {
  while (directories_walked_ < directories_.size()) {
    const std::size_t next = directories_walked_++;
    const Directory& directory = directories_[next];
    walk_index({directory.inode, directory.place, next, directory.is_destroyed});
  }
}

bool Walker::claim(Claim claim, Place place) {
  return this->claim(claim, place, [] { return true; });
}

// A claim is rightful if the stored map agrees with it, and the caller's own evidence does too.
bool Walker::claim(Claim claim, Place place, absl::FunctionRef<bool()> is_rightful) {
  const bool is_in_map = maps_.has(claim);
  // Claims of different kinds contest a whole page, which is known by an offset that no slot has.
  const Offset page_key = claim.offset / kPageBytes * kPageBytes + 1;
  if (!contested_.empty()) {
    if (contested_.contains(page_key) && !is_in_map) return false;
    if (contested_.contains(claim.offset) && !(is_in_map && is_rightful())) return false;
  }
  if (!claims_.add(claim)) {
    const bool same_kind = kind_of(claims_.word_for(claim.offset)) == claim.kind();
    if (is_in_map && is_rightful()) contested_.insert(same_kind ? claim.offset : page_key);
    return false;
  }
  if (!is_in_map && maps_.has_header(claim.offset / kExtentBytes)) {
    report(fault::kNotInMap, map_word_at(claim.offset), place);
  }
  return true;
}

// Nothing if the link is beyond mending, which is for the caller to report.
std::optional<Pointer> Walker::follow(Offset link, Place place) {
  const std::uint64_t word = maps_.load(link);
  if (is_sealed(word)) [[likely]] {
    check_latest(link, place);
    return Pointer(word & kValueMask);
  }
  const std::optional<Pointer> mended = recover_link(pool_, link);
  if (mended) {
    report(fault::kPointerBit, link, place);
    plan_.links.emplace_back(link, *mended);
  }
  return mended;
}

void Walker::check_latest(Offset link, Place place) {
  const std::uint64_t latest = maps_.load(link + offsetof(PmLink, latest));
  if (epoch_of(latest) == kNoEpoch || ((latest ^ maps_.load(link)) & kValueMask) == 0) return;
  plan_.stale_links.push_back(link);
  // It would come back to life when the epoch wraps.
  if (!state_.is_unclean_epoch(epoch_of(latest))) report(fault::kLatest, link, place);
}

void Walker::report(const Fault& fault, Offset offset, Place place) {
  const Fault* cause =
      pool_.medium().is_lost(offset & kValueMask, 1) ? &fault::kUnreadable : &fault;
  // One overwritten node makes dozens of faults in the same file.
  if (place.entry != 0 && last_report_ == std::pair(cause, place)) return;
  last_report_ = {cause, place};
  survey_.errors.push_back(cause->at(offset, path_of(place)));
}

std::string Walker::path_of(Place place) const {
  std::vector<std::string_view> names;
  for (std::size_t bytes = 0; place.directory != kNoDirectory && bytes < PATH_MAX;) {
    const auto* entry = reinterpret_cast<const PmEntry*>(pool_.medium().bytes_at(place.entry));
    names.emplace_back(entry->name.data(), entry->name_bytes);
    bytes += names.back().size() + 1;
    place = directories_[place.directory].place;
  }
  std::string path;
  if (place.directory != kNoDirectory) {
    path = "...";
  } else if (place.entry == root_) {
    if (names.empty()) path = "/";
  } else if (place.entry != 0) {
    path = fmt::format("#{}", place.entry / kInodeBytes);
  }
  for (auto name = names.rbegin(); name != names.rend(); ++name) path.append("/").append(*name);
  return path;
}

// True if the extent's map means something. Where the table is damaged, the map's header decides.
bool Walker::uses_extent(std::uint64_t extent) const {
  if (extent < pool_.root_coffer()) return false;
  const StoredMaps::Owner owner = maps_.owner(extent);
  return claims_.map_of(extent) != nullptr || owner == StoredMaps::Owner::kCoffer ||
         (owner == StoredMaps::Owner::kUnknown && maps_.has_header(extent));
}

namespace {

// What a well-formed map word allocates beyond the claims on its page.
std::uint64_t surplus_bytes(std::uint64_t stored, std::uint64_t claimed) {
  if (claimed == 0) return bytes_in(stored);
  const bool shares_page = has_slots(kind_of(stored)) && kind_of(stored) == kind_of(claimed);
  return shares_page ? bytes_in(stored & ~detail_of(claimed)) : 0;
}

}  // namespace

std::uint64_t Walker::unclaimed_bytes() const {
  std::uint64_t bytes = 0;
  for (std::uint64_t extent = 0; extent < pool_.extent_count(); ++extent) {
    if (!uses_extent(extent)) continue;
    const Offset begin = extent * kExtentBytes;
    const Claims::Map* map = claims_.map_of(extent);
    if (map != nullptr && !pool_.medium().is_lost(begin, kPageBytes) &&
        std::memcmp(map->data(), pool_.medium().bytes_at(begin), kPageBytes) == 0) {
      continue;
    }
    for (Offset page = begin; page < begin + kExtentBytes; page += kPageBytes) {
      bytes += surplus_bytes(maps_.word_for(page), claims_.word_for(page));
    }
  }
  return bytes;
}

// Compares an extent's owner word and map with the claims. claim() has reported what they lack.
void Walker::audit_extent(std::uint64_t extent, bool leaks_are_errors) {
  if (extent < pool_.root_coffer()) {
    plan_.space_differs |= maps_.load(owner_word_at(extent)) != seal(kPoolExtent);
    return;
  }
  const StoredMaps::Owner owner = maps_.owner(extent);
  if (owner != StoredMaps::Owner::kCoffer) {
    const bool has_claims = claims_.map_of(extent) != nullptr;
    if (has_claims && owner == StoredMaps::Owner::kNobody) {
      report(fault::kTable, owner_word_at(extent), {});
    }
    plan_.space_differs |= has_claims || owner == StoredMaps::Owner::kUnknown;
    if (!has_claims) return;
  }

  const Offset begin = extent * kExtentBytes;
  const Claims::Map& map = claims_.open(extent);
  std::optional<Offset> malformed;
  std::optional<Offset> leaked;
  for (std::uint64_t i = 0; i < kPagesPerExtent; ++i) {
    const Offset page = begin + i * kPageBytes;
    const std::uint64_t stored = maps_.load(begin + i * 8);
    if (map[i] != 0) survey_.usage.used_bytes += bytes_in(map[i]);
    if (stored == map[i]) [[likely]]
      continue;
    plan_.space_differs = true;
    if (stored == 0 ? !pool_.can_hold(page, kPageBytes) : !maps_.is_well_formed(page, stored)) {
      malformed = malformed.value_or(map_word_at(page));
    } else if (const std::uint64_t bytes = surplus_bytes(stored, map[i]); bytes != 0) {
      survey_.reclaimable_bytes += bytes;
      leaked = leaked.value_or(page);
    }
  }
  if (malformed) report(fault::kMap, *malformed, {});
  if (leaked && leaks_are_errors) report(fault::kLeak, *leaked, {});
}

void Walker::count_inodes_for_progress() {
  for (std::uint64_t extent = 0; extent < pool_.extent_count(); ++extent) {
    if (!uses_extent(extent)) continue;
    for (std::uint64_t i = 0; i < kPagesPerExtent; ++i) {
      const std::uint64_t word = maps_.load(extent * kExtentBytes + i * 8);
      if (kind_of(word) == PageKind::kInodes)
        progress_.inodes_total += bytes_in(word) / kInodeBytes;
    }
  }
}

}  // namespace pmfuse
