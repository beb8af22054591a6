// A coffer's error state. After damage the coffer takes no more changes, since one built on a bad
// pointer or a bad map could spread the harm. What was accepted before is still persisted,
// unless a round has failed. A lost page of file data stops nothing.
#pragma once

#include <atomic>
#include <chrono>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "base/locks.h"
#include "format/pool.h"

namespace pmfuse {

class Health {
 public:
  Health(const Pool& pool, bool read_only)
      : pool_(pool),
        medium_(pool.medium()),
        coffer_(pool.coffer()),
        is_root_(pool.coffer() == pool.root_coffer()),
        read_only_(read_only) {}

  // All the processes that use a coffer must have the same `stopped`. No call may be running.
  void share(std::atomic<bool>& stopped) {
    if (*std::exchange(stopped_, &stopped)) stopped = true;
  }
  void unshare() { share(own_stopped_); }

  bool is_stopped() const {
    return stopped_->load(std::memory_order_relaxed) || medium_.has_failed();
  }
  bool is_read_only() const { return read_only_; }
  bool is_writable() const { return !read_only_ && !is_stopped(); }
  // Logs the damage and stops the coffer. The first time, marks it for fsck.
  void report(const Damage& damage);

  // True once a round has failed. Later records build on it, so none of them may be persisted.
  bool has_failed() const {
    return failed_.load(std::memory_order_relaxed) || medium_.has_failed();
  }
  void report_failed_round();

  // For a range that a record has stored, after the fence that should have made it durable. False
  // if metadata is lost there. If file data is, the file's next take_lost_write() tells. `file` is
  // the one whose content the record changes, if any.
  [[nodiscard]] bool check_stored(Offset offset, std::uint64_t bytes, Offset file) {
    // msync passes over a page that its file no longer has, where a flush would fault.
    const bool is_sound =
        medium_.is_paged() ? medium_.probe(offset, bytes) : !medium_.is_lost(offset, bytes);
    return is_sound || note_lost_write(offset, bytes, file);
  }
  // Throws LostData, once, if a write to that inode was lost before it was durable.
  void take_lost_write(Offset inode);
  // True if some such write has been neither reported in that way nor replaced.
  bool has_lost_write();
  // Whether the log should name a file that has lost data. Programs retry, and one bad device can
  // hit any number of files, so it names each once in a while, and only so many.
  bool may_log_lost_data(const LostData& lost);

 private:
  bool note_lost_write(Offset offset, std::uint64_t bytes, Offset file);
  std::uint64_t word_of(Offset page, Offset file) const;
  std::optional<Offset> still_owned(Offset inode, const std::set<Offset>& pages) const;

  const Pool pool_;
  Medium& medium_;
  const CofferId coffer_;
  const bool is_root_;
  const bool read_only_;
  std::atomic<bool> own_stopped_{false};
  std::atomic<bool>* stopped_ = &own_stopped_;
  std::atomic<Offset> last_logged_{~Offset{0}};
  std::atomic<bool> failed_{false};

  std::atomic<bool> has_lost_writes_{false};
  Lock lost_lock_;  // The last in the lock order.
  std::map<Offset, std::set<Offset>> lost_writes_ ABSL_GUARDED_BY(lost_lock_);  // Pages, by inode.
  std::set<Offset> logged_ ABSL_GUARDED_BY(lost_lock_);
  std::chrono::steady_clock::time_point logged_since_ ABSL_GUARDED_BY(lost_lock_);
};

// What is thrown or reported when a fence fails.
inline constexpr Damage kMediumFailed{0, "a store could not be made durable"};

}  // namespace pmfuse
