#include "core/persist/recovery.h"

#include "core/alloc/map_sums.h"
#include "core/persist/health.h"
#include "format/superblock.h"

namespace pmfuse {
namespace {

std::uint64_t read_up_to(const Pool& pool, Offset offset, std::uint64_t most) {
  const std::uint64_t value = pool.unseal(offset);
  if (value > most) throw Damage{offset, "bad word in a coffer's header"};
  return value;
}

}  // namespace

bool are_clean(const Pool& pool, std::span<const CofferId> coffers) {
  const Medium& medium = pool.medium();
  return std::ranges::all_of(coffers, [&](CofferId id) {
    return !medium.is_lost(unclean_since_at(id), 8) && medium.load(unclean_since_at(id)) == seal(0);
  });
}

void inherit_pool(const Pool& pool, std::span<const CofferId> coffers) {
  Medium& medium = pool.medium();
  const std::uint64_t pool_bytes = pool.size_bytes();
  const auto flush = [&](Offset offset, std::uint64_t bytes) {
    if (!medium.is_lost(offset, bytes)) medium.flush(FlushSite::kInherited, offset, bytes);
  };
  flush(0, sizeof(PmSuperblock));
  flush(backup_superblock_at(pool_bytes), sizeof(PmSuperblock));
  if (are_clean(pool, coffers)) return;
  pool.table().for_each_run(0, pool.extent_count(), flush);
  // On a paged medium, overwrites wait for the persister and leave no note.
  if (medium.is_paged()) flush(0, pool_bytes);
}

OpenedCoffer open_coffer(const Pool& pool, Generations& generations, bool read_only) {
  Medium& medium = pool.medium();
  const CofferId id = pool.coffer();
  pool.check_readable(coffer_at(id), sizeof(PmCoffer));
  const Epoch last_epoch = read_up_to(pool, epoch_at(id), kEpochMax);
  const Epoch unclean_since = read_up_to(pool, unclean_since_at(id), kEpochMax);
  pool.unseal(features_at(id));
  OpenedCoffer opened{.epoch = kNoEpoch,
                      .needs_reclaim = unclean_since != 0,
                      .was_damaged = pool.unseal(damaged_mark_at(id)) != 0,
                      .quota_extents = read_up_to(pool, quota_at(id), kPoolBytesMax / kExtentBytes),
                      .mode = static_cast<CofferMode>(read_up_to(
                          pool, mode_at(id), static_cast<std::uint64_t>(CofferMode::kDirect)))};
  if (read_only || opened.was_damaged) return opened;

  // A new epoch voids every latest word at once. If the epochs have gone all the way round with no
  // reclaim finished, any of them could revive a stale word, so this mount uses none.
  const Epoch next_epoch = last_epoch % kEpochMax + 1;
  if (next_epoch != unclean_since) {
    opened.epoch = next_epoch;
    if (unclean_since == 0) medium.store(unclean_since_at(id), seal(next_epoch));
    medium.store(epoch_at(id), seal(next_epoch));
  }
  medium.flush(FlushSite::kMountState, coffer_at(id), sizeof(PmCoffer));
  const std::uint64_t limit = generations.store_limit(FlushSite::kMountState);
  if (!medium.fence(FenceSite::kMountState)) throw Damage(kMediumFailed);
  generations.confirm_limit(limit);
  return opened;
}

bool store_settings(const Pool& pool, Intent& intent, std::uint64_t quota_extents,
                    CofferMode mode) {
  Medium& medium = pool.medium();
  const std::array<PmCommitWord, 2> words = {
      {{quota_at(pool.coffer()), seal(quota_extents)},
       {mode_at(pool.coffer()), seal(static_cast<std::uint64_t>(mode))}}};
  intent.log(words);
  if (!medium.fence(FenceSite::kIntent)) return false;  // Commit point.
  for (const PmCommitWord& word : words) store_commit_word(medium, word);
  medium.flush(FlushSite::kCommitWord, coffer_at(pool.coffer()), sizeof(PmCoffer));
  if (!medium.fence(FenceSite::kCommit)) return false;
  intent.retire();
  return medium.fence(FenceSite::kRetire);
}

void store_coffer_feature(const Pool& pool, Feature feature, bool is_on) {
  const Offset at = features_at(pool.coffer());
  const auto bit = static_cast<std::uint64_t>(feature);
  for (bool is_done = false; !is_done;) {
    const std::uint64_t features = pool.unseal(at);
    std::uint64_t word = seal(features);
    is_done =
        pool.medium().compare_and_store(at, word, seal(is_on ? features | bit : features & ~bit));
  }
}

void mark_reclaimed(const Pool& pool) {
  // No flush: if this is lost, the next mount only assumes the worse.
  pool.medium().store(unclean_since_at(pool.coffer()), pool.medium().load(epoch_at(pool.coffer())));
}

bool mark_clean(const Pool& pool) {
  if (!store_map_sums(pool)) return false;
  pool.medium().store(unclean_since_at(pool.coffer()), seal(0));
  pool.medium().flush(FlushSite::kStatus, unclean_since_at(pool.coffer()), 8);
  return pool.medium().fence(FenceSite::kStatus);
}

}  // namespace pmfuse
