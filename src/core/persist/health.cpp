#include "core/persist/health.h"

#include "base/log.h"

namespace pmfuse {
namespace {

constexpr std::size_t kLoggedFilesMax = 100;
constexpr std::chrono::minutes kLogPeriod{10};

}  // namespace

void Health::report(const Damage& damage) {
  // A program that retries a bad file would otherwise flood the log.
  if (last_logged_.exchange(damage.offset) != damage.offset) {
    // The first read of a bad block yields junk, which fails whatever check comes next.
    const bool is_lost = damage.offset < medium_.size_bytes() && medium_.is_lost(damage.offset, 1);
    log(LogLevel::kError, "damage at offset {:#x}: {}", damage.offset,
        is_lost ? "media error" : damage.what);
  }
  if (stopped_->exchange(true)) return;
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

void Health::report_failed_round() {
  failed_ = true;
  report(kMediumFailed);
}

// A page's word in its map. A whole extent has none, and is taken to be that file's.
std::uint64_t Health::word_of(Offset page, Offset file) const {
  if (pool_.can_hold_page(Pointer(page, kWholeTag), page / kPageBytes))
    return map_word(PageKind::kData, data_detail(file, 0));
  return medium_.load(map_word_at(page));
}

// The round has marked its new objects, so the map says what each page holds.
bool Health::note_lost_write(Offset offset, std::uint64_t bytes, Offset file) {
  for (Offset page = offset / kPageBytes * kPageBytes; page < offset + bytes; page += kPageBytes) {
    if (!medium_.is_lost(page, kPageBytes)) continue;
    const std::uint64_t word = word_of(page, file);
    if (kind_of(word) != PageKind::kData) {
      report({page, "media error"});
      return false;
    }
    const Offset inode = owner_of(detail_of(word));
    const LockGuard lock(lost_lock_);
    has_lost_writes_ = true;
    const bool is_first = !still_owned(inode, lost_writes_[inode]);
    lost_writes_[inode].insert(page);
    if (!is_first || lost_writes_.size() > kLoggedFilesMax) continue;
    log(LogLevel::kError, "media error at offset {:#x}: a write to inode {} is lost", page,
        inode / kInodeBytes);
  }
  return true;
}

// A page may have been freed since its write was lost, and the inode's number used again.
std::optional<Offset> Health::still_owned(Offset inode, const std::set<Offset>& pages) const {
  for (const Offset page : pages) {
    const std::uint64_t word = word_of(page, inode);
    if (kind_of(word) == PageKind::kData && owner_of(detail_of(word)) == inode) return page;
  }
  return std::nullopt;
}

void Health::take_lost_write(Offset inode) {
  if (!has_lost_writes_) [[likely]]
    return;
  const LockGuard lock(lost_lock_);
  const auto lost = lost_writes_.extract(inode);
  if (const auto page = lost ? still_owned(inode, lost.mapped()) : std::nullopt)
    throw LostData(*page, inode);
}

bool Health::has_lost_write() {
  if (!has_lost_writes_) return false;
  const LockGuard lock(lost_lock_);
  return std::ranges::any_of(lost_writes_, [&](const auto& lost) {
    return still_owned(lost.first, lost.second).has_value();
  });
}

bool Health::may_log_lost_data(const LostData& lost) {
  const auto now = std::chrono::steady_clock::now();
  const LockGuard lock(lost_lock_);
  if (logged_.empty() || now - logged_since_ > kLogPeriod) {
    logged_.clear();
    logged_since_ = now;
  }
  if (logged_.size() > kLoggedFilesMax || !logged_.insert(lost.subject()).second) return false;
  if (logged_.size() <= kLoggedFilesMax) return true;
  log(LogLevel::kError, "more data is damaged; 'pmfusectl scrub' lists all the files");
  return false;
}

}  // namespace pmfuse
