// Changing content. A long write or fallocate is cut into steps, each one atomic record, so a crash
// or a full pool leaves a prefix of it.
#include <fcntl.h>

#include "engine/coffers.h"
#include "engine/engine.h"
#include "engine/rules.h"

namespace pmfuse {
namespace {

constexpr std::uint64_t kStepBytes = ContentEditor::kStepPages * kPageBytes;

// However scattered its pages, the note of such an overwrite fits an intent slot.
constexpr std::uint64_t kPlainBytesMax = (PmIntent::kWordsMax - 1) * kPageBytes;

// How far one step from `offset` may go towards `end`.
std::uint64_t step_end(std::uint64_t offset, std::uint64_t end,
                       std::uint64_t step_bytes = kStepBytes) {
  return std::min(end, offset / kPageBytes * kPageBytes + step_bytes);
}

// A write that changes bytes alone needs no record, and so can run beside readers and writers of
// other ranges. The clock is coarse, so most overwrites find the times current.
bool is_plain_overwrite(const Coffer& coffer, const Node& file, std::uint64_t end,
                        bool keep_times) {
  const PmAttributes& attributes = file.attributes();
  if (end > attributes.size_bytes || file.may_have_capability) return false;
  return keep_times || (attributes.modify_time == attributes.change_time &&
                        attributes.change_time == coffer.now());
}

// False if part of the range is not written yet.
bool overwrite_pages(Coffer& coffer, const Node& file, std::uint64_t offset,
                     std::span<const std::byte> data) {
  const PmAttributes& attributes = file.attributes();
  Copies copies;
  bool has_hole = false;
  const std::byte* from = data.data();
  for_each_piece(
      coffer.view(), file.offset, attributes, offset, offset + data.size(), [&](Range piece) {
        has_hole |= piece.offset == 0;
        copies.push_back({piece.offset, std::exchange(from, from + piece.bytes), piece.bytes});
      });
  if (!has_hole) overwrite_durably(coffer, copies);
  return !has_hole;
}

bool try_granted_overwrite(Coffer& coffer, Offset inode, std::uint64_t offset,
                           std::span<const std::byte> data, bool keep_times) {
  const RangeLocks::Guard range(coffer.ranges, inode, offset, data.size());
  const Node* const file = range.granted();
  return file != nullptr && is_plain_overwrite(coffer, *file, offset + data.size(), keep_times) &&
         overwrite_pages(coffer, *file, offset, data);
}

bool try_shared_overwrite(Coffer& coffer, Node& file, std::uint64_t offset,
                          std::span<const std::byte> data, bool keep_times) {
  const std::shared_lock lock(file);
  if (!is_plain_overwrite(coffer, file, offset + data.size(), keep_times)) return false;
  RangeLocks::Guard range(coffer.ranges, file.offset, offset, data.size());
  range.grant(file);
  return overwrite_pages(coffer, file, offset, data);
}

// The file is locked.
template <class Edit>
Result<> content_step(Coffer& coffer, Node& file, bool keep_times, const Edit& edit) {
  return coffer.attempt([&]() -> Result<> {
    Change change(coffer);
    change.allow_streaming();
    if (!keep_times) change.edit_modified(file);
    ContentChange content(coffer, change, file);
    edit(content);
    content.commit();
    return {};
  });
}

// The file is locked.
Result<std::size_t> write_in_steps(Coffer& coffer, Node& file, std::uint64_t offset,
                                   std::span<const std::byte> data, bool keep_times) {
  if (data.empty()) return 0;
  if (offset >= kFileBytesMax) return refuse(EFBIG);
  data = data.first(std::min<std::uint64_t>(data.size(), kFileBytesMax - offset));
  std::uint64_t step_bytes = kStepBytes;
  for (std::size_t done = 0; done < data.size();) {
    const std::uint64_t begin = offset + done;
    const std::uint64_t bytes = step_end(begin, offset + data.size(), step_bytes) - begin;
    const Result<> step = content_step(coffer, file, keep_times, [&](ContentChange& content) {
      content->expect(data.size() - done);
      content->write(begin, data.subspan(done, bytes));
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

Result<> reserve_in_steps(Coffer& coffer, Node& file, int mode, std::uint64_t begin,
                          std::uint64_t end) {
  while (begin < end) {
    const std::uint64_t until = step_end(begin, end);
    PMFUSE_TRY(content_step(coffer, file, false, [&](ContentChange& content) {
      if ((mode & FALLOC_FL_KEEP_SIZE) == 0 && until > file.attributes().size_bytes)
        content->resize(until);
      content->expect(end - begin);
      content->reserve(begin, until);
      if ((mode & FALLOC_FL_ZERO_RANGE) != 0)
        content->zero(begin, std::min(until, file.attributes().size_bytes));
    }));
    begin = until;
  }
  return {};
}

}  // namespace

Result<std::size_t> Engine::write(Ino ino, std::uint64_t offset, std::span<const std::byte> data,
                                  bool keep_times) {
  return coffers_->run(ino, Operation::kWrite, [&](Coffer& coffer) -> Result<std::size_t> {
    const bool may_be_plain = !data.empty() && data.size() <= kPlainBytesMax &&
                              offset < kFileBytesMax && !coffer.pool.medium().is_paged() &&
                              coffer.health.is_writable();
    // Range locks are a process's own, so in a direct coffer a writer locks the whole file.
    const bool may_lock_range = may_be_plain && !coffer.sharing;
    if (may_lock_range &&
        try_granted_overwrite(coffer, coffer.offset_of(ino), offset, data, keep_times))
      return data.size();
    const Pin file = PMFUSE_TRY(coffer.pin_file(ino));
    if (may_lock_range && try_shared_overwrite(coffer, *file, offset, data, keep_times))
      return data.size();
    const std::scoped_lock lock(*file);
    PMFUSE_TRY(coffer.check_uncached(*file));
    if (may_be_plain && coffer.sharing &&
        is_plain_overwrite(coffer, *file, offset + data.size(), keep_times) &&
        overwrite_pages(coffer, *file, offset, data)) {
      return data.size();
    }
    return write_in_steps(coffer, *file, offset, data, keep_times);
  });
}

Result<Appended> Engine::append(Ino ino, std::span<const std::byte> data) {
  return coffers_->run(ino, Operation::kWrite, [&](Coffer& coffer) -> Result<Appended> {
    const Pin file = PMFUSE_TRY(coffer.pin_file(ino));
    const std::scoped_lock lock(*file);
    PMFUSE_TRY(coffer.check_uncached(*file));
    const std::uint64_t offset = file->attributes().size_bytes;
    return Appended{offset, PMFUSE_TRY(write_in_steps(coffer, *file, offset, data, false))};
  });
}

Result<std::size_t> Engine::copy_range(Ino from, std::uint64_t from_offset, Ino to,
                                       std::uint64_t to_offset, std::size_t bytes) {
  const std::uint64_t source_size = PMFUSE_TRY(get_attributes(from)).size_bytes;
  bytes = std::min<std::uint64_t>(bytes, source_size - std::min(source_size, from_offset));
  if (from == to && std::max(from_offset, to_offset) - std::min(from_offset, to_offset) < bytes)
    return refuse(EINVAL);

  // Through a buffer that stays in the CPU's cache, so that only one file is locked at a time.
  std::vector<std::byte> buffer(std::min<std::size_t>(bytes, 128 << 10));
  std::size_t done = 0;
  do {
    Result<std::size_t> count = read(
        from, from_offset + done, std::span(buffer).first(std::min(buffer.size(), bytes - done)));
    if (count) count = write(to, to_offset + done, std::span(buffer).first(*count));
    if (!count && done == 0) return count;
    if (count.value_or(0) == 0) break;
    done += *count;
  } while (done < bytes);
  return done;
}

Result<> Engine::allocate(Ino ino, int mode, std::uint64_t offset, std::uint64_t bytes) {
  const bool is_punch = mode == (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE);
  if (!is_punch && (mode & ~(FALLOC_FL_KEEP_SIZE | FALLOC_FL_ZERO_RANGE)) != 0)
    return refuse(EOPNOTSUPP);
  if (bytes == 0) return refuse(EINVAL);
  const std::uint64_t begin = std::min(offset, kFileBytesMax);
  const std::uint64_t end = begin + std::min(bytes, kFileBytesMax - begin);
  if (!is_punch && end - begin != bytes) return refuse(EFBIG);

  return coffers_->run(ino, Operation::kAllocate, [&](Coffer& coffer) -> Result<> {
    const Pin file = PMFUSE_TRY(coffer.pin_file(ino));
    const std::scoped_lock lock(*file);
    PMFUSE_TRY(coffer.check_uncached(*file));
    if (!is_punch) return reserve_in_steps(coffer, *file, mode, begin, end);
    return content_step(coffer, *file, false,
                        [&](ContentChange& content) { content->punch(begin, end); });
  });
}

}  // namespace pmfuse
