#include "core/fs/mapped.h"

#include "core/fs/inode_ops.h"

namespace pmfuse {

std::vector<Run> runs_in(const Call& call, const CachedInode& file, FileRange range) {
  std::vector<Run> runs;
  FileTree(file.offset)
      .scan(call.fs.view(), range.begin / kPageBytes, range.end / kPageBytes, [&](const Run& run) {
        runs.push_back(run);
        return true;
      });
  return runs;
}

// The source is probed first, so that a media error is known before anything points to the copy.
void copy_pages(Draft& draft, const CachedInode& file, Offset to, Offset from,
                std::uint64_t bytes) {
  const Pool& pool = draft.pool();
  if (!pool.medium().probe(from, bytes)) pool.check_content(file.offset, from, bytes);
  draft.fill({to, pool.medium().bytes_at(from), bytes});
}

namespace {

// Returns how many of the run's first pages it has moved.
std::uint64_t move_out(Call& call, CachedInode& file, const Run& run) {
  const FileTree tree(file.offset);
  Transaction transaction(call);
  transaction.allow_streaming();
  transaction.edit(file);
  Draft& draft = transaction.draft();
  const Allocation pages =
      draft.new_pages(std::min(run.count, ContentEditor::kStepPages), file.offset, run.index, {});
  if (run.is_written()) copy_pages(draft, file, pages.offset, run.first.offset(), pages.bytes());
  tree.map(draft, {run.index, pages.count, Pointer(pages.offset, run.first.tag() & ~kWholeTag)});
  tree.free(draft, run);
  transaction.publish();
  return pages.count;
}

}  // namespace

void leave_sparse_extent(Call& call, CachedInode& file, FilePosition position,
                         std::uint64_t pages_max) {
  if (file.attributes().page_count == 0 || position >= kFileBytesMax) return;
  const std::uint64_t first = position / kExtentBytes * kPagesPerExtent;
  std::vector<Run> runs;
  std::uint64_t pages = 0;
  FileTree(file.offset).scan(call.fs.view(), first, first + kPagesPerExtent, [&](const Run& run) {
    if (run.is_in_whole_extent()) pages += runs.emplace_back(run).count;
    return true;
  });
  if (pages > pages_max) return;
  // Whatever stops it, the file is sound, and the caller's own change is made.
  try {
    for (Run& run : runs) {
      while (run.count != 0 && call.fs.health.is_writable())
        run = run.after(move_out(call, file, run));
    }
  } catch (const OutOfSpace&) {
    return;
  } catch (const CallAborted&) {
    return;
  } catch (const LostData&) {
    return;
  }
}

Result<> punch_mapped(Call& call, CachedInode& file, FileRange range) {
  const std::uint64_t end = std::min<std::uint64_t>(range.end, file.attributes().size_bytes);
  std::uint64_t begin = range.begin;
  do {
    std::uint64_t written = end;
    FileTree(file.offset)
        .scan(call.fs.view(), begin / kPageBytes, pages_for(end), [&](const Run& run) {
          if (run.is_written()) written = std::max(begin, run.begin_byte());
          return !run.is_written();
        });
    begin = std::min(end, (written / kPageBytes + ContentEditor::kStepPages) * kPageBytes);
    PMFUSE_TRY(with_transaction(call, [&](Transaction& transaction) -> Result<> {
      transaction.edit_modified(file);
      edit_content(transaction, file).zero(written, begin);
      transaction.publish();
      return {};
    }));
  } while (begin < end);
  return {};
}

void zero_past_size(Call& call, const CachedInode& file, FileRange range) {
  Medium& medium = call.fs.pool.medium();
  const std::uint64_t begin = std::max<std::uint64_t>(range.begin, file.attributes().size_bytes);
  for_each_piece(call.fs.view(), file.offset, file.attributes(), begin, range.end,
                 [&](Range piece) {
                   if (piece.offset != 0)
                     medium.stream(FlushSite::kStreamedData, piece.offset, nullptr, piece.bytes);
                 });
  // These bytes need not be durable, but streamed zeros could land after the program's next store.
  if (!medium.fence(FenceSite::kStreamedData)) throw Damage(kMediumFailed);
}

}  // namespace pmfuse
