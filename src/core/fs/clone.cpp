#include "core/fs/clone.h"

#include "core/fs/checksums.h"
#include "core/fs/engine.h"
#include "core/fs/flags.h"
#include "core/fs/inode_ops.h"
#include "core/fs/mapped.h"
#include "core/structures/reserved_space.h"

namespace pmfuse {
namespace {

// Small enough to stay in the CPU's cache.
constexpr std::size_t kCopyBufferBytes = 128 << 10;

// The first run in [begin, end) that is `wanted`, or else an empty one at the end.
Run first_run(const View& view, const CachedInode& file, std::uint64_t begin, std::uint64_t end,
              bool (*wanted)(const Run&)) {
  Run found{end, 0};
  FileTree(file.offset).scan(view, begin, end, [&](const Run& run) {
    if (wanted(run)) found = run;
    return found.count == 0;
  });
  return found;
}

bool is_any(const Run& /*run*/) { return true; }
bool is_only_reserved(const Run& run) { return is_reserved(run.first); }
bool is_written(const Run& run) { return run.is_written(); }
bool has_pages(const Run& run) { return static_cast<bool>(run.first); }

// As much of the source's first run as one record can share. It is a hole if that reads as zeros.
Run next_step(const View& view, const CachedInode& from, std::uint64_t from_index,
              const CachedInode& to, std::uint64_t to_index, std::uint64_t count) {
  // Steps end with a node of `to`, since the links of a new node are the cheapest to set.
  const std::uint64_t near =
      std::min(count, ContentEditor::kStepPages - to_index % PmTreeNode::kSlots);
  Run run = first_run(view, from, from_index, from_index + near, is_any);
  // What fallocate may have reserved in `to` is used, or a later write could find the pool full.
  const bool keeps_pages = had_reservation(to.attributes());
  if (run.is_written()) {
    run.count = count_fully_written(view, from.offset, from.attributes(), run);
    const auto is_kept = keeps_pages ? has_pages : is_only_reserved;
    run.count = first_run(view, to, to_index, to_index + run.count, is_kept).index - to_index;
    return run;
  }
  // A hole needs no links, so it may be of any length. But its record frees only one run of `to`.
  if (!run.first)
    run.count = first_run(view, from, from_index, from_index + count, has_pages).index - from_index;
  const Run freed = first_run(view, to, to_index, to_index + run.count, is_written);
  return {from_index, freed.index + (keeps_pages ? 0 : freed.count) - to_index};
}

// The part of a copy that can be shared. A partial page qualifies only as the last of both files.
std::uint64_t shareable_bytes(const CachedInode& from, FilePosition from_offset,
                              const CachedInode& to, FilePosition to_offset, std::uint64_t bytes) {
  const PmAttributes& source = from.attributes();
  if (source.is_mapped() || to.attributes().is_mapped() || from_offset >= source.size_bytes ||
      (source.flags & PmAttributes::kInlineData) != 0 || to_offset >= kFileBytesMax) {
    return 0;
  }
  bytes =
      std::min<std::uint64_t>({bytes, source.size_bytes - from_offset, kFileBytesMax - to_offset});
  const bool ends_both = from_offset + bytes == source.size_bytes &&
                         to_offset + bytes >= to.attributes().size_bytes && &from != &to;
  return ends_both ? bytes : bytes / kPageBytes * kPageBytes;
}

// Shares as much as it can from the start of the range, and returns how much that was.
Result<std::uint64_t> share_prefix(Call& call, Ino from_ino, FilePosition from_offset, Ino to_ino,
                                   FilePosition to_offset, std::uint64_t bytes) {
  if (call.fs.pool.offset_of(from_ino) == 0) return 0;  // It is in another coffer.
  LockSet locks(call);
  CachedInode& from = locks.add(PMFUSE_TRY(call.pin_file(from_ino)));
  CachedInode& to = locks.add(PMFUSE_TRY(call.pin_file(to_ino)));
  PMFUSE_TRY(check_mutable(to.flags()));
  if (!call.fs.host.may_share() || !call.coordination.may_read_content(from)) return 0;
  bytes = shareable_bytes(from, from_offset, to, to_offset, bytes);
  std::uint64_t done = 0;
  while (done < bytes) {
    // Whatever stops the sharing, the copy that follows either works or reports it.
    const std::uint64_t step = share_run(call, from, from_offset + done, to, to_offset + done,
                                         bytes - done, /*keep_times=*/false)
                                   .value_or(0);
    if (step == 0) break;
    done += step;
  }
  return done;
}

Result<std::uint64_t> share_prefix(Engine& engine, Ino from, FilePosition from_offset, Ino to,
                                   FilePosition to_offset, std::uint64_t bytes) {
  Call call = PMFUSE_TRY(engine.begin_call(to, Operation::kWrite));
  try {
    const std::uint64_t done =
        PMFUSE_TRY(share_prefix(call, from, from_offset, to, to_offset, bytes));
    if (done != 0) {
      const Pin source = PMFUSE_TRY(call.pin_file(from));
      lock_for_access(call, *source, /*keep_times=*/false);
    }
    return done;
  } catch (...) {
    return call.fail();
  }
}

}  // namespace

Result<> enable_sharing(Call& call) {
  const Pool& pool = call.fs.pool;
  if (!pool.coffer_has(Feature::kClones)) {
    call.fs.is_sharing_enabled = false;  // A repair may have reset the word.
    PMFUSE_TRY(call.fs.host.enable_feature(call, Feature::kClones));
    store_coffer_feature(pool, Feature::kClones, /*is_on=*/true);
  }
  if (call.fs.is_sharing_enabled) return {};
  // No tag or count may land before the feature, even if someone else has just stored that.
  pool.medium().flush(FlushSite::kFirstShare, features_at(pool.coffer()), 8);
  if (!pool.medium().fence(FenceSite::kFirstShare)) throw Damage(kMediumFailed);
  call.fs.is_sharing_enabled = true;
  return {};
}

void tag_as_shared(const Pool& pool, Offset first_link, std::uint64_t count) {
  Medium& medium = pool.medium();
  for (Offset link = first_link; link < first_link + count * sizeof(PmLink);
       link += sizeof(PmLink)) {
    const Pointer page(pool.unseal(link));
    if (page.tag() == kSharedTag) continue;
    if (epoch_of(medium.load(latest_word_at(link))) != kNoEpoch)
      medium.store(latest_word_at(link), 0);
    medium.store(link, seal(Pointer(page.offset(), kSharedTag).bits()));
  }
}

Result<std::uint64_t> share_run(Call& call, CachedInode& from, FilePosition from_offset,
                                CachedInode& to, FilePosition to_offset, std::uint64_t bytes,
                                bool keep_times) {
  FileSystem& fs = call.fs;
  if (!fs.health.is_writable()) return refuse(EROFS);
  const std::uint64_t from_index = from_offset / kPageBytes;
  const std::uint64_t to_index = to_offset / kPageBytes;
  const FileTree source(from.offset);
  lock_out_overwrites(fs, from);
  // A whole extent has no map to keep counts in.
  if ((source.page(fs.view(), from_index).tag() & kWholeTag) != 0)
    leave_sparse_extent(call, from, from_offset, /*pages_max=*/kPagesPerExtent);
  const Run step = next_step(fs.view(), from, from_index, to, to_index, pages_for(bytes));
  if (step.count == 0 || step.is_in_whole_extent()) return 0;

  if (step.first) {
    if (fs.pool.medium().is_lost(step.first.offset(), step.pages().bytes())) return 0;
    PMFUSE_TRY(enable_sharing(call));
    PMFUSE_TRY(fs.persister.persist(from.last_record));
    // A link must not come back to a page that it has left in a pending record: see store_sum().
    if (to.attributes().is_checked() && fs.persister.has_pending_frees())
      PMFUSE_TRY(fs.persister.persist(to.last_record));
    fs.host.note_sharing(from.offset, from_index, step.pages());
    fs.host.note_sharing(to.offset, to_index, step.pages());
  }
  return with_transaction(call, [&](Transaction& transaction) -> Result<std::uint64_t> {
    Draft& draft = transaction.draft();
    if (!keep_times) transaction.edit_modified(to);
    Run run{to_index, step.count};
    if (step.first) {
      run.first = Pointer(step.first.offset(), kSharedTag);
      run.count = draft.share(step.pages());
      if (run.count == 0) return 0;
    }
    for (std::uint64_t done = 0; run.first && done < run.count;) {
      const std::uint64_t count =
          std::min(run.count - done, PmTreeNode::kSlots - (from_index + done) % PmTreeNode::kSlots);
      const Offset link = source.link_to(fs.view(), from_index + done);
      tag_as_shared(fs.pool, link, count);
      draft.depend_on({link, count * sizeof(PmLink)});
      const Run part{to_index + done, count};
      draft.note({Edit::kShare, part.begin_byte(), part.end_byte(), nullptr, link});
      done += count;
    }
    const std::uint64_t shared_bytes = std::min(bytes, run.count * kPageBytes);
    (keep_times ? edit_pages(transaction, to) : edit_content(transaction, to))
        .put_shared(run, to_offset + shared_bytes);
    transaction.publish();
    return shared_bytes;
  });
}

Result<> unshare_range(Call& call, CachedInode& file, FileRange range) {
  const std::uint64_t end =
      pages_for(std::min<std::uint64_t>(range.end, file.attributes().size_bytes));
  for (std::uint64_t index = range.begin / kPageBytes; index < end;) {
    const Run run =
        first_run(call.fs.view(), file, index, end, [](const Run& one) { return one.is_shared(); });
    if (run.count == 0) break;
    index = std::min(end, run.index + ContentEditor::kStepPages);
    PMFUSE_TRY(with_transaction(call, [&](Transaction& transaction) -> Result<> {
      transaction.allow_streaming();
      edit_pages(transaction, file).unshare(run.begin_byte(), index * kPageBytes);
      transaction.publish();
      return {};
    }));
  }
  return {};
}

Result<std::size_t> Engine::copy_range(Ino from, FilePosition from_offset, Ino to,
                                       FilePosition to_offset, std::size_t bytes) {
  const std::uint64_t source_size = PMFUSE_TRY(get_attributes(from)).size_bytes;
  bytes = std::min<std::uint64_t>(bytes,
                                  source_size - std::min<std::uint64_t>(source_size, from_offset));
  if (from == to && std::max(from_offset, to_offset) - std::min(from_offset, to_offset) < bytes)
    return refuse(EINVAL);

  const bool pages_line_up = from_offset % kPageBytes == to_offset % kPageBytes;
  std::vector<std::byte> buffer;
  std::uint64_t pages_to_copy = 1;  // Often only one page cannot be shared.
  const auto step = [&](std::uint64_t done) -> Result<std::size_t> {
    const std::uint64_t head = -(from_offset + done) % kPageBytes;
    if (pages_line_up && head == 0) {
      const std::uint64_t shared = PMFUSE_TRY(
          share_prefix(*this, from, from_offset + done, to, to_offset + done, bytes - done));
      if (shared != 0) {
        pages_to_copy = 1;
        return shared;
      }
    }
    // Through a buffer, so that only one file is locked at a time.
    const std::uint64_t lined_up = head != 0 ? head : pages_to_copy++ * kPageBytes;
    buffer.resize(std::min({bytes - done, pages_line_up ? lined_up : bytes, kCopyBufferBytes}));
    const std::size_t count = PMFUSE_TRY(read(from, from_offset + done, buffer));
    return write(to, to_offset + done, std::span(buffer).first(count));
  };
  std::size_t done = 0;
  do {
    const Result<std::size_t> count = step(done);
    if (!count && done == 0) return count;
    if (count.value_or(0) == 0) break;
    done += *count;
  } while (done < bytes);
  return done;
}

}  // namespace pmfuse
