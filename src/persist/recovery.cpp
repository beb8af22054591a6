#include "persist/recovery.h"

#include "format/superblock.h"
#include "persist/health.h"
#include "persist/intent.h"

namespace pmfuse {
namespace {

constexpr Offset epoch_at(CofferId coffer) { return coffer_at(coffer) + offsetof(PmCoffer, epoch); }
constexpr Offset unclean_since_at(CofferId coffer) {
  return coffer_at(coffer) + offsetof(PmCoffer, unclean_since);
}

Epoch read_epoch(const Pool& pool, Offset offset) {
  const std::uint64_t epoch = pool.unseal(offset);
  if (epoch > kEpochMax) throw Damage{offset, "bad epoch"};
  return static_cast<Epoch>(epoch);
}

// What a killed predecessor may have stored without a note. recover_intents() fences it.
void inherit_pool_words(const Pool& pool, bool unclean) {
  Medium& medium = pool.medium();
  const std::uint64_t pool_bytes = pool.superblock().size_bytes;
  const auto flush = [&](Offset offset, std::uint64_t bytes) {
    if (!medium.is_lost(offset, bytes)) medium.flush(FlushSite::kInherited, offset, bytes);
  };
  flush(0, sizeof(PmSuperblock));
  flush(backup_superblock_at(pool_bytes), sizeof(PmSuperblock));
  if (!unclean) return;
  flush(kExtentTableOffset, pool.extent_count() * 8);
  // There, overwrites wait for the persister and leave no note.
  if (medium.is_paged()) flush(0, pool_bytes);
}

}  // namespace

OpenedCoffer open_coffer(const Pool& pool, CofferId coffer, Generations& generations,
                         bool read_only) {
  Medium& medium = pool.medium();
  pool.check_readable(coffer_at(coffer), sizeof(PmCoffer));
  const Epoch last_epoch = read_epoch(pool, epoch_at(coffer));
  const Epoch unclean_since = read_epoch(pool, unclean_since_at(coffer));
  OpenedCoffer opened{kNoEpoch, unclean_since != 0,
                      pool.unseal(coffer_at(coffer) + offsetof(PmCoffer, damaged)) != 0};
  read_only |= opened.was_damaged;

  if (!read_only) inherit_pool_words(pool, opened.needs_reclaim);
  recover_intents(pool, coffer, read_only);
  if (read_only) return opened;

  // A new epoch voids every latest word at once. If the epochs have gone all the way round with no
  // reclaim finished, any of them could revive a stale word, so this mount uses none.
  const Epoch next_epoch = last_epoch % kEpochMax + 1;
  if (next_epoch != unclean_since) {
    opened.epoch = next_epoch;
    if (unclean_since == 0) medium.store(unclean_since_at(coffer), seal(next_epoch));
    medium.store(epoch_at(coffer), seal(next_epoch));
  }
  medium.flush(FlushSite::kMountState, coffer_at(coffer), sizeof(PmCoffer));
  const std::uint64_t limit = generations.store_limit(FlushSite::kMountState);
  if (!medium.fence(FenceSite::kMountState)) throw Damage(kMediumFailed);
  generations.confirm_limit(limit);
  return opened;
}

void mark_reclaimed(const Pool& pool, CofferId coffer) {
  // No flush: if this is lost, the next mount only assumes the worse.
  pool.medium().store(unclean_since_at(coffer), pool.medium().load(epoch_at(coffer)));
}

bool mark_clean(const Pool& pool, CofferId coffer) {
  pool.medium().store(unclean_since_at(coffer), seal(0));
  pool.medium().flush(FlushSite::kStatus, unclean_since_at(coffer), 8);
  return pool.medium().fence(FenceSite::kStatus);
}

}  // namespace pmfuse
