// Opening and closing a coffer. Opening reads the coffer's header and its intent slots, and nothing
// that grows with the number of files.
#pragma once

#include <span>

#include "core/persist/generations.h"
#include "core/persist/intent.h"

namespace pmfuse {

// Flushes what a killed predecessor may have stored in the pool's own words, or without a note.
// The first recover_intents() fences it.
void inherit_pool(const Pool& pool, std::span<const CofferId> coffers);

struct OpenedCoffer {
  // The epoch of the latest view, or kNoEpoch if this mount must do without one.
  Epoch epoch;
  // A crash may have left leaked space and stale latest words.
  bool needs_reclaim;
  bool was_damaged;
  std::uint64_t quota_extents;
  CofferMode mode;
};

// Durably marks a coffer whose intents have been recovered as in use. If it is read-only, or marked
// as damaged, nothing is written. Throws Damage.
OpenedCoffer open_coffer(const Pool& pool, Generations& generations, bool read_only);

// Changes the quota and the mode as one. False if the medium failed.
[[nodiscard]] bool store_settings(const Pool& pool, Intent& intent, std::uint64_t quota_extents,
                                  CofferMode mode);

// Changes a feature in the coffer's header, and leaves the flush to the caller. Throws Damage.
void store_coffer_feature(const Pool& pool, Feature feature, bool is_on);

// Records that nothing from earlier epochs is left. All that reclaim did must be durable.
void mark_reclaimed(const Pool& pool);
// Records that nothing at all is left: the backlog is durable and there are no orphans.
[[nodiscard]] bool mark_clean(const Pool& pool);
bool are_clean(const Pool& pool, std::span<const CofferId> coffers);

}  // namespace pmfuse
