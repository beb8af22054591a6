#include "volume/cleaner/relocate.h"

#include "core/fs/inode_ops.h"
#include "core/structures/xattrs.h"
#include "volume/cleaner/shared_pages.h"
#include "volume/cleaner/sharers.h"
#include "volume/coffer.h"
#include "volume/coffer_table.h"

namespace pmfuse {
namespace {

// Consecutive pages of the extent that the map gives to consecutive indexes of one inode.
struct PageRun {
  Offset owner;
  std::uint64_t low_index;  // The map keeps only kOwnerIndexBits of it.
  std::uint64_t count;
  Offset first_page;

  auto operator<=>(const PageRun&) const = default;
};

// In file order, so that the copies are in that order too.
std::vector<PageRun> read_page_runs(const Pool& pool, std::uint32_t extent) {
  const Offset map = extent * kExtentBytes;
  pool.check_readable(map, kPageBytes);
  std::vector<PageRun> page_runs;
  for (Offset page = map + kPageBytes; page < map + kExtentBytes; page += kPageBytes) {
    const std::uint64_t word = pool.medium().load(map_word_at(page));
    if (kind_of(word) != PageKind::kData) continue;
    const PageRun next{owner_of(detail_of(word)), word % (1ULL << kOwnerIndexBits), 1, page};
    PageRun* const last = page_runs.empty() ? nullptr : &page_runs.back();
    if (last != nullptr && last->count < ContentEditor::kStepPages &&
        next == PageRun{last->owner, last->low_index + last->count, 1,
                        last->first_page + last->count * kPageBytes}) {
      ++last->count;
    } else {
      page_runs.push_back(next);
    }
  }
  std::ranges::sort(page_runs);
  return page_runs;
}

// Its calls need the inode locked, and throw OutOfSpace.
class Mover {
 public:
  explicit Mover(Call& call) : call_(call), medium_(call.fs.pool.medium()) {}

  void move(CachedInode& inode, const PageRun& page_run) {
    // A clone may have come since the map was read, and moving one side would end the sharing.
    const Allocation pages{page_run.first_page, static_cast<std::uint32_t>(page_run.count)};
    if (has_shared_pages(call_.fs.pool, pages)) return;
    const std::uint64_t goal = moved_pages_ + page_run.count;
    for (std::uint64_t index = page_run.low_index;
         !inode.is_directory() && index < FileTree::kIndexEnd && moved_pages_ < goal;
         index += 1ULL << kOwnerIndexBits) {
      move_content(inode, page_run, index);
    }
    if (page_run.low_index + page_run.count <= PmValue::kFirstPageIndex) return;
    for (std::uint64_t i = 0; i < page_run.count && moved_pages_ < goal; ++i)
      move_xattr(inode, page_run.first_page + i * kPageBytes);
  }

  std::uint64_t moved_pages() const { return moved_pages_; }

  // Moves those pages of the run that the file has from `index` on.
  void move_content(CachedInode& file, const PageRun& page_run, std::uint64_t index) {
    const MappedFile* const mapped = Coffer::of(call_).table.mapped_files.find(file.offset);
    const FileRange range{index * kPageBytes, (index + page_run.count) * kPageBytes};
    if (mapped != nullptr && !mapped->ranges.within(range).empty()) return;
    const FileTree tree(file.offset);
    absl::InlinedVector<Run, 2> runs;
    tree.scan(call_.fs.view(), index, index + page_run.count, [&](const Run& run) {
      if (run.first.offset() == page_run.first_page + (run.index - index) * kPageBytes)
        runs.push_back(run);
      return true;
    });
    if (runs.empty()) return;

    Transaction transaction(call_);
    transaction.allow_streaming();
    transaction.edit(file);  // Also waits for the overwrites that hold no inode lock.
    buffer_.resize(std::max(buffer_.size(), page_run.count * kPageBytes));
    std::uint64_t count = 0;
    for (const Run& run : runs) {
      std::byte* const bytes = &buffer_[(run.index - index) * kPageBytes];
      if (run.is_written()) read(file, run, bytes);
      remap(transaction.draft(), file, run, bytes);
      count += run.count;
    }
    transaction.publish();
    moved_pages_ += count;
  }

 private:
  // Through a buffer, so that a media error is known before anything points to the copy.
  void read(const CachedInode& file, const Run& run, std::byte* to) const {
    const Allocation pages = run.pages();
    medium_.read(to, pages.offset, pages.bytes());
    call_.fs.pool.check_content(file.offset, pages.offset, pages.bytes());
  }

  static void remap(Draft& draft, const CachedInode& file, const Run& run, const std::byte* bytes) {
    for (std::uint64_t done = 0; done < run.count;) {
      const Allocation pages =
          draft.new_pages(run.count - done, file.offset, run.index + done, kMove);
      if (run.is_written()) draft.fill({pages.offset, bytes + done * kPageBytes, pages.bytes()});
      FileTree(file.offset)
          .map(draft, {run.index + done, pages.count, Pointer(pages.offset, run.first.tag())});
      done += pages.count;
    }
    draft.free(run.pages());
  }

  // A value never changes, so the whole of it is written again.
  void move_xattr(CachedInode& inode, Offset page) {
    Transaction transaction(call_);
    const std::uint64_t count = Xattrs(inode.offset).move_value(transaction.draft(), page, kMove);
    if (count == 0) return;
    transaction.edit(inode);
    transaction.publish();
    moved_pages_ += count;
  }

  static constexpr Placement kMove{.head = Head::kCold, .is_move = true};

  Call& call_;
  const Medium& medium_;
  std::vector<std::byte> buffer_;
  std::uint64_t moved_pages_ = 0;
};

Relocation move_owned_pages(Call& call, std::uint32_t extent) {
  Mover mover(call);
  const std::vector<PageRun> page_runs = read_page_runs(call.fs.pool, extent);
  for (const PageRun& page_run : page_runs) {
    if (!call.fs.health.is_writable()) break;
    const Pin inode = call.try_pin(page_run.owner);
    if (!inode) continue;  // The file has just been deleted, and its pages are on their way out.
    // Whoever holds the lock may be waiting for this very thread, to find space.
    if (!try_write_lock_briefly(call, *inode)) return {mover.moved_pages(), true, true};
    try {
      const WriteLock lock(call, *inode, std::adopt_lock);
      mover.move(*inode, page_run);
    } catch (const LostData& lost) {
      // A page that cannot be read stays where it is, and goes on giving EIO.
      call.fs.host.report_lost_data(call, lost);
    } catch (const OutOfSpace&) {
      break;
    }
  }
  return {mover.moved_pages(), !page_runs.empty(), false};
}

}  // namespace

Relocation move_pages(Call& call, std::uint32_t extent) {
  const Relocation owned = move_owned_pages(call, extent);
  if (owned.met_busy_file || !has_shared_pages(call.fs.pool, extent)) return owned;
  Relocation shared = move_shared_pages(call, extent);
  shared.moved_pages += owned.moved_pages;
  return shared;
}

std::uint64_t move_file_pages(Call& call, CachedInode& file, std::uint64_t index,
                              const Allocation& pages) {
  Mover mover(call);
  mover.move_content(file, {file.offset, index, pages.count, pages.offset}, index);
  return mover.moved_pages();
}

}  // namespace pmfuse
