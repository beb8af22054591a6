// Changing content. A long write or fallocate is cut into steps, each one atomic record, so a crash
// or a full pool leaves a prefix of it.
//
// An append puts its bytes past the size, where neither view looks. Its commit word is the inode's
// selector, which switches to a twin with the new size. If it adds a page, the link to that page is
// a second word, and the two need an intent. A crash leaves the old size, or the new size with all
// its bytes. An overwrite changes bytes that both views show, so a crash can leave part of it.
#include <fcntl.h>

#include "core/fs/checksums.h"
#include "core/fs/engine.h"
#include "core/fs/inode_ops.h"
#include "core/fs/mapped.h"

namespace pmfuse {
namespace {

constexpr std::uint64_t kStepBytes = ContentEditor::kStepPages * kPageBytes;

// The largest overwrite that needs no record: the list of its pages must fit an intent slot.
constexpr std::uint64_t kPlainBytesMax = (PmIntent::kWordsMax - 1) * kPageBytes;

// How far one step from `offset` may go towards `end`.
std::uint64_t step_end(FilePosition offset, std::uint64_t end,
                       std::uint64_t step_bytes = kStepBytes) {
  return std::min(end, offset / kPageBytes * kPageBytes + step_bytes);
}

// A write that changes bytes alone needs no record, and so can run beside readers and writers of
// other ranges. The clock is coarse, so most overwrites find the times current.
bool is_plain_overwrite(const FileSystem& fs, const CachedInode& file, std::uint64_t end,
                        bool keep_times) {
  const PmAttributes& attributes = file.attributes();
  if (end > attributes.size_bytes || file.may_have_capability || is_immutable(file.flags()))
    return false;
  return keep_times ||
         (attributes.modify_time == attributes.change_time && attributes.change_time == fs.now());
}

// False if part of the range is not written yet, or is shared or lost.
bool overwrite_pages(Call& call, const CachedInode& file, FilePosition offset,
                     std::span<const std::byte> data) {
  const PmAttributes& attributes = file.attributes();
  const StableBytes stable(call.fs, file, data);
  Copies copies;
  bool needs_pages = false;
  const std::byte* from = stable.bytes().data();
  for_each_piece(
      call.fs.view(), file.offset, attributes, offset, offset + data.size(), [&](Piece piece) {
        needs_pages |= piece.offset == 0 || piece.is_shared;
        copies.push_back({piece.offset, std::exchange(from, from + piece.bytes), piece.bytes});
      });
  if (needs_pages) return false;
  return attributes.is_checked() ? overwrite_with_sums(call, file, offset, stable.bytes(), copies)
                                 : overwrite_durably(call, copies);
}

// An overwrite locks whole pages, since each has one checksum.
FileRange pages_around(FilePosition offset, std::uint64_t bytes) {
  return {offset / kPageBytes * kPageBytes, pages_for(offset + bytes) * kPageBytes};
}

bool try_granted_overwrite(Call& call, Offset inode, FilePosition offset,
                           std::span<const std::byte> data, bool keep_times) {
  const FileRange pages = pages_around(offset, data.size());
  const RangeLocks::Guard range(call.fs.ranges, inode, pages.begin, pages.end - pages.begin);
  const CachedInode* const file = range.granted();
  return file != nullptr && is_plain_overwrite(call.fs, *file, offset + data.size(), keep_times) &&
         overwrite_pages(call, *file, offset, data);
}

bool try_read_locked_overwrite(Call& call, CachedInode& file, FilePosition offset,
                               std::span<const std::byte> data, bool keep_times) {
  const ReadLock lock(call, file);
  if (!is_plain_overwrite(call.fs, file, offset + data.size(), keep_times)) return false;
  const FileRange pages = pages_around(offset, data.size());
  if (!call.coordination.is_single_process) {
    return call.coordination.try_lock_range(file, pages) &&
           overwrite_pages(call, file, offset, data);
  }
  RangeLocks::Guard range(call.fs.ranges, file.offset, pages.begin, pages.end - pages.begin);
  range.grant(file);
  return overwrite_pages(call, file, offset, data);
}

// Starts a transaction's change to the content of a write-locked file.
ContentEditor start_step(Transaction& transaction, CachedInode& file, bool keep_times) {
  transaction.allow_streaming();
  if (!keep_times) transaction.edit_modified(file);
  return edit_content(transaction, file);
}

// The file is write-locked.
Result<std::size_t> write_in_steps(Call& call, CachedInode& file, FilePosition offset,
                                   std::span<const std::byte> data, bool keep_times) {
  if (data.empty()) return 0;
  PMFUSE_TRY(check_mutable(file.flags()));
  if (offset >= kFileBytesMax) return refuse(EFBIG);
  data = data.first(std::min<std::uint64_t>(data.size(), kFileBytesMax - offset));
  // Erasing a checksum takes a fence. Where that is a disk write, new pages are far cheaper.
  const bool avoids_overwrites = file.attributes().is_checked() && !file.attributes().is_mapped() &&
                                 call.fs.pool.medium().is_paged();
  std::uint64_t step_bytes = kStepBytes;
  for (std::size_t done = 0; done < data.size();) {
    const std::uint64_t begin = offset + done;
    const std::uint64_t bytes = step_end(begin, offset + data.size(), step_bytes) - begin;
    const StableBytes stable(call.fs, file, data.subspan(done, bytes));
    bool is_first_try = true;
    const Result<> step = with_transaction(call, [&](Transaction& transaction) -> Result<> {
      ContentEditor content = start_step(transaction, file, keep_times);
      content.expect(data.size() - done);
      if (avoids_overwrites && std::exchange(is_first_try, false) &&
          begin < file.attributes().size_bytes)
        content.prefer_new_pages();
      content.write(begin, stable.bytes());
      transaction.publish();
      return {};
    });
    if (step) {
      done += bytes;
    } else if ((step.error() == ENOSPC || step.error() == EDQUOT) && step_bytes > kPageBytes) {
      step_bytes = kPageBytes;  // Take what room there is.
    } else if (done == 0) {
      return refuse(step.error());
    } else {
      return done;
    }
  }
  return data.size();
}

Result<> reserve_in_steps(Call& call, CachedInode& file, int mode, FilePosition begin,
                          FilePosition end) {
  while (begin < end) {
    const std::uint64_t until = step_end(begin, end);
    PMFUSE_TRY(with_transaction(call, [&](Transaction& transaction) -> Result<> {
      ContentEditor content = start_step(transaction, file, /*keep_times=*/false);
      if ((mode & FALLOC_FL_KEEP_SIZE) == 0 && until > file.attributes().size_bytes)
        content.resize(until);
      content.expect(end - begin);
      content.reserve(begin, until);
      if ((mode & FALLOC_FL_ZERO_RANGE) != 0)
        content.zero(begin, std::min(until, file.attributes().size_bytes));
      transaction.publish();
      return {};
    }));
    begin = until;
  }
  return {};
}

}  // namespace

Result<std::size_t> Engine::write(Ino ino, FilePosition offset, std::span<const std::byte> data,
                                  bool keep_times) {
  Call call = PMFUSE_TRY(begin_call(ino, Operation::kWrite));
  try {
    const bool may_be_plain = !data.empty() && data.size() <= kPlainBytesMax &&
                              offset < kFileBytesMax && !call.fs.pool.medium().is_paged() &&
                              call.fs.health.is_writable();
    if (may_be_plain && call.coordination.is_single_process &&
        try_granted_overwrite(call, call.fs.pool.offset_of(ino), offset, data, keep_times))
      return data.size();
    const Pin file = PMFUSE_TRY(call.pin_file(ino));
    if (may_be_plain && try_read_locked_overwrite(call, *file, offset, data, keep_times))
      return data.size();
    const WriteLock lock(call, *file);
    return write_in_steps(call, *file, offset, data, keep_times);
  } catch (...) {
    return call.fail();
  }
}

Result<Appended> Engine::append(Ino ino, std::span<const std::byte> data) {
  Call call = PMFUSE_TRY(begin_call(ino, Operation::kWrite));
  try {
    const Pin file = PMFUSE_TRY(call.pin_file(ino));
    const WriteLock lock(call, *file);
    const FilePosition offset = file->attributes().size_bytes;
    return Appended{offset, PMFUSE_TRY(write_in_steps(call, *file, offset, data, false))};
  } catch (...) {
    return call.fail();
  }
}

Result<> Engine::allocate(Ino ino, int mode, FilePosition offset, std::uint64_t bytes) {
  const bool is_punch = mode == (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE);
  if (!is_punch && (mode & ~(FALLOC_FL_KEEP_SIZE | FALLOC_FL_ZERO_RANGE)) != 0)
    return refuse(EOPNOTSUPP);
  if (bytes == 0) return refuse(EINVAL);
  const std::uint64_t begin = std::min<std::uint64_t>(offset, kFileBytesMax);
  const std::uint64_t end = begin + std::min(bytes, kFileBytesMax - begin);
  if (!is_punch && end - begin != bytes) return refuse(EFBIG);

  Call call = PMFUSE_TRY(begin_call(ino, Operation::kAllocate));
  try {
    const Pin file = PMFUSE_TRY(call.pin_file(ino));
    const WriteLock lock(call, *file);
    PMFUSE_TRY(check_may_allocate(file->flags(), mode));
    if (file->attributes().is_mapped()) {
      PMFUSE_TRY(call.fs.host.note_mapped_space(*file, {begin, end}, /*is_wanted=*/!is_punch));
      if (is_punch) return punch_mapped(call, *file, {begin, end});
    }
    if (!is_punch) return reserve_in_steps(call, *file, mode, begin, end);
    PMFUSE_TRY(with_transaction(call, [&](Transaction& transaction) -> Result<> {
      start_step(transaction, *file, /*keep_times=*/false).punch(begin, end);
      transaction.publish();
      return {};
    }));
    leave_sparse_extent(call, *file, begin);
    if (end / kExtentBytes != begin / kExtentBytes) leave_sparse_extent(call, *file, end);
    return {};
  } catch (...) {
    return call.fail();
  }
}

}  // namespace pmfuse
