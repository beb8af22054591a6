// The pool as a whole: superblock, coffers, intents and extents.
#include "format/checksum.h"
#include "format/dissolve.h"
#include "format/superblock.h"
#include "verify/fsck/checking/home_state.h"
#include "verify/inspect/inspect.h"
#include "verify/inspect/offline_pool.h"
#include "verify/inspect/values.h"

namespace pmfuse {
namespace {

Json sealed_value(const Pool& pool, Offset offset) {
  const std::uint64_t word = read_word(pool, offset);
  return is_sealed(word) ? Json(word & kValueMask) : Json();
}

// Null if there is none.
Json names_of_features(std::uint64_t features) {
  constexpr std::array<std::pair<Feature, std::string_view>, 7> kNames = {
      {{Feature::kChattr, "chattr"},
       {Feature::kProvisional, "provisional"},
       {Feature::kWholeExtents, "whole-extents"},
       {Feature::kChecksums, "checksums"},
       {Feature::kClones, "clones"},
       {Feature::kSplitTable, "split-table"},
       {Feature::kDissolving, "dissolving"}}};
  std::string text;
  for (const auto& [feature, name] : kNames) {
    if ((features & static_cast<std::uint64_t>(feature)) != 0) text += fmt::format(" {}", name);
  }
  return text.empty() ? Json() : Json(text.substr(1));
}

Json describe_superblock(const Pool& pool, const FoundSuperblock& found) {
  const PmSuperblock& superblock = found.superblock;
  Json json = {{"version", superblock.version},
               {"uuid", uuid_of(superblock)},
               {"label", printable(label_of(superblock))},
               {"size_bytes", superblock.size_bytes},
               {"created", time_text(superblock.created_time)},
               {"compatible_features", hex_text(superblock.compatible_features)},
               {"incompatible_features", hex_text(superblock.incompatible_features)},
               {"updates", superblock.sequence & kValueMask},
               {"hash_seed", hex_text(superblock.hash_seed)},
               {"generation_limit", sealed_value(pool, generation_limit_at())}};
  if (json["generation_limit"].is_null()) json["damage"] = "bad generation limit";
  if (superblock.incompatible_features != 0)
    json["features"] = names_of_features(superblock.incompatible_features);
  if (found.is_in_update) json["update"] = "cut short; the next mount finishes it";
  if (!found.backup_is_sound) json["damage"] = "bad backup superblock";
  if (!found.primary_is_sound) json["damage"] = "bad superblock; this is its backup";
  return json;
}

// Must run before the intents are replayed.
void add_intents(const Pool& pool, CofferId id, Rows& rows) {
  for (std::uint64_t slot = 0; slot < kIntentSlotCount; ++slot) {
    const Offset at = intent_at(id, slot);
    const std::uint64_t header = read_word(pool, at);
    if (header == PmIntent::kIdle) continue;
    rows.add([&] {
      Json row = {{"coffer", id}, {"slot", slot}, {"offset", at}};
      const std::uint64_t count = header >> 8;
      if ((header & 0xff) > PmIntent::kCommitted || count > PmIntent::kWordsMax) {
        row["damage"] = "bad header";
        return row;
      }
      PmIntent intent;
      pool.medium().read(&intent, at, sizeof intent);
      const bool is_whole =
          intent.checksum == intent_checksum(std::span(intent.words).first(count));
      row["state"] = (header & 0xff) != PmIntent::kCommitted ? "noted"
                     : is_whole                              ? "sealed"
                                                             : "torn";
      row["words"] = count;
      return row;
    });
  }
}

Json describe_coffer(OfflinePool& offline, CofferId id, std::uint64_t extents) {
  constexpr std::array kModes = {"async", "sync", "direct"};
  const Pool& pool = offline.pool();
  CofferScope scope{pool, id};
  if (scope.is_root()) scope.gate = 0;
  const HomeState home(scope);
  const Json gate = sealed_value(pool, gate_link_at(id));
  const bool is_abandoned = gate == 0 && !scope.is_root();
  Json row = {
      {"id", id},
      {"state", is_abandoned      ? "abandoned"
                : home.is_clean() ? "clean"
                                  : "unclean"},
      {"mode", kModes[static_cast<std::size_t>(home.mode)]},
      {"features", names_of_features(home.features)},
      {"extents", extents},
      {"quota_bytes", home.quota_extents == 0 ? Json() : Json(home.quota_extents * kExtentBytes)},
      {"epoch", home.epoch},
      {"root_inode", offline.number_of(root_inode_at(id))},
      {"gate_offset", gate == 0 ? Json() : gate},
      {"path",
       is_abandoned ? Json() : Json(printable(offline.path_of_directory(root_inode_at(id))))}};
  if (!home.errors.empty()) row["damage"] = home.errors.front().what;
  return row;
}

Json describe_map(const Pool& pool, std::uint32_t extent, CofferId owner) {
  std::uint64_t data_pages = 0;
  std::uint64_t shared_pages = 0;
  std::uint64_t inodes = 0;
  std::uint64_t slots = 0;
  std::uint64_t free_pages = 0;
  std::uint64_t used_bytes = 0;
  for (std::uint64_t i = 0; i < kPagesPerExtent; ++i) {
    const std::uint64_t word = read_word(pool, extent * kExtentBytes + i * 8);
    const PageKind kind = kind_of(word);
    data_pages += holds_data(kind) ? 1 : 0;
    shared_pages += links_in(word) > 1 ? 1 : 0;
    free_pages += word == 0 ? 1 : 0;
    if (has_slots(kind))
      (kind == PageKind::kInodes ? inodes : slots) += std::popcount(detail_of(word));
    used_bytes += bytes_in(word);
  }
  Json row = {{"coffer", owner},  {"used_bytes", used_bytes}, {"data_pages", data_pages},
              {"inodes", inodes}, {"other_slots", slots},     {"free_pages", free_pages}};
  if (shared_pages != 0) row["shared_pages"] = shared_pages;
  if (const std::uint64_t sum = read_word(pool, extent * kExtentBytes) & kMapSumMask; sum != 0)
    row["map_sum"] = fmt::format("{:08x}", sum >> kMapSumShift);
  if (coffer_named_by_map(pool, extent) != owner)
    row["damage"] = "the map does not name the coffer";
  return row;
}

// A row for each extent of a coffer, and for each run of others that are alike.
void add_extents(const Pool& pool, Rows& rows, std::map<CofferId, std::uint64_t>& counts) {
  const auto use_of = [&](std::uint32_t extent) -> std::string_view {
    const std::uint64_t word = read_owner_word(pool, extent);
    if (word == seal(kFreeExtent)) return "free";
    if (word == seal(kPoolExtent)) return "pool";
    if (is_listed_as_whole(pool, extent)) return "whole";
    if (!is_sealed(word) || !can_be_coffer(pool, word & kValueMask)) return "unknown";
    return word == seal(extent) ? "home" : "owned";
  };
  for (std::uint32_t extent = 0, count = 1; extent < pool.extent_count(); extent += count) {
    const std::string_view use = use_of(extent);
    const bool has_map = use == "home" || use == "owned";
    const std::uint64_t word = read_owner_word(pool, extent);
    const auto is_alike = [&](std::uint32_t next) {
      return use == "whole" ? read_owner_word(pool, next) == word : use_of(next) == use;
    };
    for (count = 1; !has_map && extent + count < pool.extent_count() && is_alike(extent + count);)
      ++count;
    const CofferId owner = coffer_named_by(static_cast<CofferId>(word));
    if (has_map || use == "whole") counts[owner] += count;
    rows.add([&] {
      Json row = {
          {"first", extent}, {"count", count}, {"offset", extent * kExtentBytes}, {"use", use}};
      if (has_map) row.update(describe_map(pool, extent, owner));
      if (use == "whole") row["coffer"] = owner;
      if (use == "unknown") row["damage"] = "bad word in the extent table";
      return row;
    });
  }
}

}  // namespace

Outcome<Json> inspect_pool(Medium& medium, std::uint64_t rows_max) {
  PMFUSE_TRY(finish_dissolve(medium, /*read_only=*/true));
  const FoundSuperblock found = PMFUSE_TRY(find_superblock(medium));
  const Pool pool(medium, found.superblock);
  OfflinePool offline(pool);
  Rows intents(rows_max);
  for (const CofferId id : offline.coffers()) add_intents(pool, id, intents);
  try {
    offline.recover();
  } catch (const Damage& damage) {
    return problem(EIO, fmt::format("{} at offset {:#x}", damage.what, damage.offset));
  }
  Rows extents(rows_max);
  std::map<CofferId, std::uint64_t> counts;
  add_extents(pool, extents, counts);
  Rows coffers(rows_max);
  for (const CofferId id : offline.coffers()) {
    coffers.add([&] { return describe_coffer(offline, id, counts[id]); });
  }

  Json json = {{"superblock", describe_superblock(pool, found)}};
  coffers.move_into(json, "coffers");
  intents.move_into(json, "intents");
  extents.move_into(json, "extents");
  return Outcome<Json>(tl::in_place, std::move(json));
}

}  // namespace pmfuse
