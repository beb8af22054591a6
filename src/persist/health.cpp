#include "persist/health.h"

#include "base/log.h"

namespace pmfuse {

void Health::report(const Damage& damage) {
  // A program that retries a bad file would otherwise flood the log.
  if (last_logged_.exchange(damage.offset) != damage.offset) {
    // The first read of a bad block yields junk, which fails whatever check comes next.
    const bool is_lost = damage.offset < medium_.size_bytes() && medium_.is_lost(damage.offset, 1);
    log(LogLevel::kError, "damage at offset {:#x}: {}", damage.offset,
        is_lost ? "media error" : damage.what);
  }
  if (stopped_.exchange(true)) return;
  log(LogLevel::kError,
      "{} is read-only from here on; run 'pmfusectl coffer check --repair' on it, or unmount and "
      "run fsck.pmfuse",
      is_root_ ? "the root coffer" : fmt::format("coffer {}", coffer_));
  const Offset mark = damaged_mark_at(coffer_);
  if (read_only_ || medium_.has_failed() || medium_.is_lost(mark, 8)) return;
  medium_.store(mark, seal(1));
  medium_.flush(FlushSite::kStatus, mark, 8);
  if (!medium_.fence(FenceSite::kStatus))
    log(LogLevel::kError, "the pool could not be marked as damaged");
}

}  // namespace pmfuse
