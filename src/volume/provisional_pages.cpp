#include "volume/provisional_pages.h"

#include "core/fs/inode_ops.h"
#include "format/superblock.h"
#include "volume/coffer_table.h"
#include "volume/volume.h"

namespace pmfuse {
namespace {

// The parts of the range whose runs are `wanted`, with neighbours joined. The file is locked.
std::vector<FileRange> find_runs(const View& view, const CachedInode& file, FileRange range,
                                 bool (*wanted)(const Run&)) {
  std::vector<FileRange> found;
  const std::uint64_t end = pages_for(std::min<std::uint64_t>(range.end, kFileBytesMax));
  FileTree(file.offset).scan(view, range.begin / kPageBytes, end, [&](const Run& run) {
    if (!wanted(run)) return true;
    if (found.empty() || found.back().end != run.begin_byte()) found.push_back({run.begin_byte()});
    found.back().end = run.end_byte();
    return true;
  });
  return found;
}

bool is_hole(const Run& run) { return !run.first; }
bool is_provisional(const Run& run) { return run.first.tag() == kProvisionalTag; }
// A provisional page may be a leftover, which reclaim is about to take away.
bool may_need_space(const Run& run) { return is_hole(run) || is_provisional(run); }

bool is_all_inline(const CachedInode& file) {
  const PmAttributes& attributes = file.attributes();
  return (attributes.flags & PmAttributes::kInlineData) != 0 &&
         attributes.size_bytes <= PmInode::kInlineBytes;
}

Result<> punch_provisional(Call& call, CachedInode& file, FileRange range) {
  for (const FileRange pages : find_runs(call.fs.view(), file, range, is_provisional)) {
    PMFUSE_TRY(with_transaction(call, [&](Transaction& transaction) -> Result<> {
      edit_pages(transaction, file).free_pages(pages.begin / kPageBytes, pages.end / kPageBytes);
      transaction.publish();
      return {};
    }));
  }
  return {};
}

}  // namespace

// A damaged superblock must not keep anyone from reading a hole, so that error is only logged.
Result<> ProvisionalFeature::turn_on() {
  if (is_on_) return {};
  const Result<> enabled = enable_feature(pool_.medium(), Feature::kProvisional);
  if (!enabled && enabled.error() != EUCLEAN) return enabled;
  is_on_ = true;
  return {};
}

void ProvisionalFeature::turn_off_if_clean(std::span<const CofferId> coffers) {
  if (is_on_ && are_clean(pool_, coffers) && disable_feature(pool_.medium(), Feature::kProvisional))
    is_on_ = false;
}

Result<> ProvisionalPages::reserve(Call& call, CachedInode& file, FileRange range,
                                   absl::FunctionRef<void(FileRange)> on_reserved) {
  if (is_all_inline(file)) return {};
  if (!call.fs.health.is_writable()) return refuse(EROFS);
  PMFUSE_TRY(Coffer::of(call).table.provisional_feature.turn_on());
  if (call.fs.marks.is_active()) PMFUSE_TRY(release_leftovers(call, file));
  for (FileRange hole : find_runs(call.fs.view(), file, range, is_hole)) {
    while (hole.begin < hole.end) {
      const FileRange step{
          hole.begin,
          std::min<std::uint64_t>(hole.end, hole.begin + ContentEditor::kStepPages * kPageBytes)};
      {
        const std::scoped_lock lock(mutex_);
        ranges_[file.offset].add(step);
      }
      PMFUSE_TRY(with_transaction(call, [&](Transaction& transaction) -> Result<> {
        edit_pages(transaction, file).reserve(step.begin, step.end, kProvisionalTag);
        transaction.publish();
        return {};
      }));
      on_reserved(step);
      hole.begin = step.end;
    }
  }
  return {};
}

Result<> ProvisionalPages::release(Call& call, CachedInode& file, FileRange range) {
  std::unique_lock lock(mutex_);
  const auto found = ranges_.find(file.offset);
  if (found == ranges_.end()) return {};
  RangeSet& ranges = found->second;  // It stays in place, and the file's lock guards it.
  lock.unlock();
  for (const FileRange part : ranges.within(range)) {
    PMFUSE_TRY(punch_provisional(call, file, part));
    ranges.remove(part);
  }
  lock.lock();
  if (ranges.bytes() == 0) ranges_.erase(file.offset);
  return {};
}

Result<> ProvisionalPages::release_leftovers(Call& call, CachedInode& file) {
  {
    const std::scoped_lock lock(mutex_);
    if (ranges_.contains(file.offset)) return {};
  }
  return punch_provisional(call, file, kWholeFile);
}

void ProvisionalPages::release_all(Call& call) {
  std::unique_lock lock(mutex_);
  const auto files = std::exchange(ranges_, {});
  lock.unlock();
  for (const auto& [offset, ranges] : files) {
    try {
      const Pin file = call.try_pin(offset);  // It may have been deleted since.
      // Only a direct client can have it locked, and the coffer is then not marked clean.
      if (!file || file->type != S_IFREG || !try_write_lock_briefly(call, *file)) continue;
      const WriteLock file_lock(call, *file, std::adopt_lock);
      // This needs no space, so it too fails only in a coffer that will not be marked clean.
      for (const FileRange range : ranges.within(kWholeFile))
        std::ignore = punch_provisional(call, *file, range);
    } catch (const Damage& damage) {
      call.fs.health.report(damage);
    }
  }
}

// This one may still list a file that has gone, and whose number is now the other's.
void ProvisionalPages::take_over(ProvisionalPages& other) {
  const std::scoped_lock lock(mutex_, other.mutex_);
  for (auto& [inode, ranges] : other.ranges_) ranges_.insert_or_assign(inode, std::move(ranges));
  other.ranges_.clear();
}

Result<bool> Volume::has_holes(Ino ino) {
  Call call = PMFUSE_TRY(begin_call(ino, Operation::kSeek));
  try {
    const Pin file = PMFUSE_TRY(call.pin_file(ino));
    const ReadLock lock(call, *file);
    const std::uint64_t wanted = pages_for(file->attributes().size_bytes);
    if (wanted == 0 || is_all_inline(*file)) return false;
    if (call.fs.marks.is_active()) return true;  // Its pages may be leftovers.
    // Counting is quicker than a scan of the whole file, and few files have pages past their end.
    std::uint64_t pages = file->attributes().page_count;
    FileTree(file->offset).scan(call.fs.view(), wanted, FileTree::kIndexEnd, [&](const Run& run) {
      if (run.first) pages -= run.count;
      return true;
    });
    return pages != wanted;
  } catch (...) {
    return call.fail();
  }
}

Result<> Volume::reserve_holes(Ino ino, FileRange range,
                               absl::FunctionRef<void(FileRange)> on_reserved) {
  Call call = PMFUSE_TRY(begin_call(ino, Operation::kAllocate));
  try {
    const Pin file = PMFUSE_TRY(call.pin_file(ino));
    {
      const ReadLock lock(call, *file);
      if (is_all_inline(*file) || find_runs(call.fs.view(), *file, range, may_need_space).empty())
        return {};
    }
    const WriteLock lock(call, *file);
    return Coffer::of(call).provisional.reserve(call, *file, range, on_reserved);
  } catch (...) {
    return call.fail();
  }
}

Result<> Volume::release_holes(Ino ino, FileRange range) {
  Call call = PMFUSE_TRY(begin_call(ino, Operation::kAllocate));
  try {
    const Pin file = PMFUSE_TRY(call.pin_file(ino));
    const WriteLock lock(call, *file);
    return Coffer::of(call).provisional.release(call, *file, range);
  } catch (...) {
    return call.fail();
  }
}

}  // namespace pmfuse
