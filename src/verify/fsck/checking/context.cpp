#include "verify/fsck/checking/context.h"

#include <algorithm>

namespace pmfuse {
namespace {

void check_latest_word(CheckContext& context, Offset link, std::uint64_t durable, Route route) {
  const std::uint64_t latest = read_word(context.pool, latest_word_at(link));
  if (epoch_of(latest) == kNoEpoch || ((latest ^ durable) & kValueMask) == 0) return;
  context.defects.stale_links.push_back(link);
  // Reclaim clears only what an unclean mount left. A stale word of any other epoch would stay, and
  // would override the durable word once the epoch counter wraps round to its epoch.
  if (!context.home.is_unclean_epoch(epoch_of(latest)))
    context.log.report(fault::kLatest, link, route);
}

}  // namespace

std::optional<Pointer> check_link(CheckContext& context, Offset link, Route route) {
  const std::uint64_t word = read_word(context.pool, link);
  if (is_sealed(word)) [[likely]] {
    check_latest_word(context, link, word, route);
    note_if_foreign(context, Pointer(word & kValueMask));
    return Pointer(word & kValueMask);
  }
  const std::optional<Pointer> corrected = recover_link(context.pool, link);
  if (corrected) {
    context.log.report(fault::kPointerByte, link, route);
    note_if_foreign(context, *corrected);
    context.defects.wrong_links.emplace_back(link, *corrected);
  }
  return corrected;
}

void note_if_foreign(CheckContext& context, Pointer pointer) {
  if (!pointer || context.pool.can_hold(pointer.offset(), kLineBytes)) [[likely]]
    return;
  const std::uint32_t extent = extent_of(pointer.offset());
  if (!std::ranges::binary_search(context.scope.extents, extent))
    context.defects.foreign_extents.insert(extent);
}

}  // namespace pmfuse
