// Opening and closing a coffer. Opening reads the coffer's header and its intent slots, and nothing
// that grows with the number of files.
#pragma once

#include "persist/generations.h"

namespace pmfuse {

struct OpenedCoffer {
  // The epoch of the latest view, or kNoEpoch if this mount must do without one.
  Epoch epoch;
  // A crash may have left leaked space and stale latest words.
  bool needs_reclaim;
  bool was_damaged;
};

// Recovers the coffer, and durably marks it as in use. If it is read-only, or marked as damaged,
// nothing is written. Throws Damage.
OpenedCoffer open_coffer(const Pool& pool, CofferId coffer, Generations& generations,
                         bool read_only);

// Records that nothing from earlier epochs is left. All that reclaim did must be durable.
void mark_reclaimed(const Pool& pool, CofferId coffer);
// Records that nothing at all is left: the backlog is durable and there are no orphans.
[[nodiscard]] bool mark_clean(const Pool& pool, CofferId coffer);

}  // namespace pmfuse
