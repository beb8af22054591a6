#include "check/walker.h"

#include <algorithm>
#include <climits>

#include <fmt/core.h>

namespace pmfuse {

Survey survey_coffer(const Territory& territory, const Neighbours& neighbours, Depth depth,
                     ProgressCounter& progress) {
  constexpr int kWalksMax = 4;
  std::set<Offset> contested;
  for (int walk = 1;; ++walk) {
    const std::size_t known = contested.size();
    Survey survey = Walker(territory, neighbours, progress, contested).run(depth);
    if (contested.size() == known || walk == kWalksMax) return survey;
  }
}

Walker::Walker(const Territory& territory, const Neighbours& neighbours, ProgressCounter& progress,
               std::set<Offset>& contested)
    : territory_(territory),
      neighbours_(neighbours),
      progress_(progress),
      contested_(contested),
      survey_{territory, HomeState(territory), Claims(territory.id)} {
  plan_.words = state_.corrections;
  survey_.errors = state_.errors;
  survey_.usage.coffers = 1;
}

Survey Walker::run(Depth depth) && {
  visit_root();
  walk_queued_directories();

  // After a crash, what the walk did not reach is a leak. But once there is damage, or if the
  // coffer was clean, it may be somebody's files.
  const auto is_loss = [](const Finding& error) { return error.kind > FindingKind::kCoffer; };
  has_losses_ = std::ranges::any_of(survey_.errors, is_loss) || !broken_indexes_.empty() ||
                !bereft_.empty() || link_counts_differ() || !unreached_gates().empty();
  const bool salvages = depth == Depth::kSalvage && (has_losses_ || !survey_.errors.empty() ||
                                                     (state_.is_clean() && unclaimed_bytes() != 0));
  if (salvages) salvage();
  settle_link_counts();
  settle_mode();
  plan_indexes();
  for (const Claim& claim : discarded_) claims_.remove(claim);
  if (salvages) collect_remnants();

  // What other errors leave behind is not worth a finding of its own.
  const bool leaks_are_errors = state_.is_clean() && survey_.errors.empty();
  for (const std::uint32_t extent : territory_.extents) audit_extent(extent, leaks_are_errors);
  return std::move(survey_);
}

void Walker::walk_queued_directories() {
  while (directories_walked_ < directories_.size()) {
    const std::size_t next = directories_walked_++;
    const Directory& directory = directories_[next];
    if (directory.is_gate) {
      empty_gate(directory);
    } else {
      walk_index({directory.inode, directory.place, next, directory.is_destroyed});
    }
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
    note_if_foreign(Pointer(word & kValueMask));
    return Pointer(word & kValueMask);
  }
  const std::optional<Pointer> mended = recover_link(pool_, link);
  if (mended) {
    report(fault::kPointerBit, link, place);
    note_if_foreign(*mended);
    plan_.links.emplace_back(link, *mended);
  }
  return mended;
}

// Whoever follows such a pointer refuses it, since the pool cannot hold anything there.
void Walker::note_if_foreign(Pointer pointer) {
  if (!pointer || pool_.can_hold(pointer.offset(), kLineBytes)) [[likely]]
    return;
  const std::uint32_t extent = extent_of(pointer.offset());
  if (!std::ranges::binary_search(territory_.extents, extent))
    survey_.foreign_extents.insert(extent);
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
    if (names.empty() || territory_.path != "/") path = territory_.path;
  } else if (place.entry != 0) {
    path = fmt::format("#{}", place.entry / kInodeBytes);
  } else {
    path = territory_.name();
  }
  for (auto name = names.rbegin(); name != names.rend(); ++name) path.append("/").append(*name);
  return path;
}

// True if the extent's map means something. Where the table is damaged and no pointer leads to the
// extent, the map is most likely stale, and is worth a look only if something is missing.
bool Walker::uses_extent(std::uint64_t extent) const {
  const StoredMaps::Owner owner = maps_.owner(extent);
  return claims_.map_of(extent) != nullptr || owner == StoredMaps::Owner::kCoffer ||
         (has_losses_ && owner == StoredMaps::Owner::kUnknown && maps_.has_header(extent));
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
  for (const std::uint32_t extent : territory_.extents) {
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
  const StoredMaps::Owner owner = maps_.owner(extent);
  if (owner != StoredMaps::Owner::kCoffer) {
    if (claims_.map_of(extent) == nullptr) return;
    if (owner == StoredMaps::Owner::kNobody) report(fault::kTable, owner_word_at(extent), {});
    plan_.space_differs = true;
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

}  // namespace pmfuse
