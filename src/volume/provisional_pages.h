// Space set aside for a file's holes for a time, on behalf of a cache that may come to write them.
// Unlike fallocate, this changes nothing that a program sees but the block count.
//
// Such a page is provisional, and its pointer says so. Writing to it, or fallocate, makes it an
// ordinary page. Otherwise it becomes a hole again: when the cache lets go, at unmount, or after a
// crash when reclaim comes to the file. So a clean coffer has none.
#pragma once

#include <atomic>
#include <mutex>
#include <span>
#include <unordered_map>

#include "core/fs/call.h"
#include "volume/range_set.h"

namespace pmfuse {

class Handover;

// Keeps Feature::kProvisional on for as long as a pool may have such pages, and no longer, so that
// an older build can read it after a clean unmount.
class ProvisionalFeature {
 public:
  explicit ProvisionalFeature(const Pool& pool)
      : pool_(pool), is_on_(pool.superblock().has(Feature::kProvisional)) {}

  Result<> turn_on();
  // After the coffers have been closed.
  void turn_off_if_clean(std::span<const CofferId> coffers);

 private:
  const Pool& pool_;
  std::atomic<bool> is_on_;
};

// One coffer's. For the calls that take a file, the caller holds its write lock.
class ProvisionalPages {
 public:
  Result<> reserve(Call& call, CachedInode& file, FileRange range,
                   absl::FunctionRef<void(FileRange)> on_reserved);
  Result<> release(Call& call, CachedInode& file, FileRange range);
  // Releases those that an earlier mount left, and none of this mount's.
  Result<> release_leftovers(Call& call, CachedInode& file);
  // No other call may be running.
  void release_all(Call& call);
  // For two frozen coffers, when this one gets the other's files.
  void take_over(ProvisionalPages& other);

  void carry(Handover& handover);

 private:
  std::mutex mutex_;  // Guards the table. A leaf.
  // Where this mount has reserved. A file that is here has no leftovers.
  std::unordered_map<Offset, RangeSet> ranges_;
};

}  // namespace pmfuse
