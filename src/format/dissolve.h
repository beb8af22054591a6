// Dissolving a coffer, on the medium: its extents become its parent's, and its root directory takes
// the place of its gate. That is too many words for an intent. But they all follow from two, so
// those are the log, and the rewrite can be done again from the start. Each step ends with a fence.
//
//   feature   Feature::kDissolving keeps away the builds that would not finish the work.
//   commit    PmDissolve names the coffer.
//   maps      They name the parent, and the home's reserved pages are free. The two links change.
//   table     Its words name the parent. Until then they say which maps are still to be done.
//   retire    PmDissolve is empty again. Only now may the parent change. The feature goes off.
//
// No object moves, and the gate is left as a leak.
#pragma once

#include "base/result.h"
#include "format/pool.h"

namespace pmfuse {

// It counts only while the feature is on. The words share a line, so they land in this order.
struct PmDissolve {
  std::uint64_t link;    // Sealed: the offset of the link from the coffer's name to its gate.
  std::uint64_t coffer;  // Sealed, or 0 for none.
};
static_assert(is_laid_out<PmDissolve>(16));
inline constexpr Offset kDissolveOffset = kPoolStateOffset + kLineBytes;

// Neither coffer may have a record pending, a stale latest word or an intent, and the parent must
// be marked as in use. Only EIO, for a failed medium, can leave the work half done.
// `pool` is the whole one, and may grow meanwhile. Throws Damage, having stored nothing.
Result<> dissolve_on_medium(const Pool& pool, CofferId coffer, Offset link);

// Comes before anything but the superblock is read, and does nothing unless a crash has left the
// feature on. With `read_only` the stores go to private copies of the extents.
Outcome<> finish_dissolve(Medium& medium, bool read_only);

}  // namespace pmfuse
