#include "volume/cleaner/sharers.h"

#include "base/bits.h"
#include "core/alloc/maps.h"
#include "core/structures/file_tree.h"
#include "volume/coffer.h"
#include "volume/coffer_table.h"

namespace pmfuse {
namespace {

constexpr std::uint64_t kSharersRoomMin = 1 << 16;
// A step of the search has this many pieces, and each is a map or so many runs of a file.
constexpr int kSearchPieces = 64;
constexpr int kSearchRunsMax = 256;

}  // namespace

bool has_shared_pages(const Pool& pool, const Allocation& pages) {
  const Offset first = map_offset_of(pages);
  pool.check_readable(first, map_bytes_of(pages));
  for (Offset at = first; at < first + map_bytes_of(pages); at += 8) {
    if (kind_of(pool.medium().load(at)) == PageKind::kShared) return true;
  }
  return false;
}

bool has_shared_pages(const Pool& pool, std::uint32_t extent) {
  return has_shared_pages(pool, {extent * kExtentBytes + kPageBytes, kPagesPerExtent - 1});
}

// A clone that misses the start of a search has locked its files, so the search sees its result.
void Sharers::note(const SharedRun& run) {
  if (!is_known_) return;
  const LockGuard lock(lock_);
  if (room_ == 0) return clear();
  --room_;
  runs_[extent_of(run.first_page)].push_back(run);
}

void Sharers::forget() {
  const LockGuard lock(lock_);
  clear();
}

void Sharers::clear() {
  is_known_ = false;
  runs_.clear();
  room_ = 0;
}

void Sharers::forget_extents(std::span<const std::uint32_t> extents) {
  const LockGuard lock(lock_);
  for (const std::uint32_t extent : extents) {
    if (const auto forgotten = runs_.extract(extent)) room_ += forgotten.mapped().size();
  }
}

void Sharers::begin_search(Call& call) {
  to_read_.clear();
  busy_.clear();
  {
    const LockGuard lock(lock_);
    runs_.clear();
    room_ = kSharersRoomMin;
    is_known_ = true;
  }
  // Afterwards the maps show every file that has shared a page without a note.
  if (!call.fs.persister.await_drain()) throw Damage(kMediumFailed);
  extents_ = Coffer::of(call).table.extents.extents_of(call.fs.id);
}

bool Sharers::search(Call& call) {
  if (!is_known_ || (extents_.empty() && to_read_.empty())) return false;
  for (int piece = 0; piece < kSearchPieces; ++piece) {
    if (!to_read_.empty()) {
      const Cursor cursor = to_read_.back();
      to_read_.pop_back();
      read_piece(call, cursor);
    } else if (!extents_.empty()) {
      list_inodes(call, extents_.back());
      extents_.pop_back();
    }
  }
  return true;
}

bool Sharers::read_busy_files(Call& call) {
  to_read_.insert(to_read_.end(), busy_.begin(), busy_.end());
  busy_.clear();
  while (search(call)) {
  }
  return busy_.empty();
}

void Sharers::list_inodes(Call& call, std::uint32_t extent) {
  const ExtentTable& table = Coffer::of(call).table.extents;
  if (table.owner(extent) != call.fs.id || table.is_whole(extent)) return;
  const Offset map = extent * kExtentBytes;
  call.fs.pool.check_readable(map, kPageBytes);
  for (Offset page = map + kPageBytes; page < map + kExtentBytes; page += kPageBytes) {
    const std::uint64_t word = call.fs.pool.medium().load(map_word_at(page));
    if (kind_of(word) != PageKind::kInodes) continue;
    for_each_bit(word & all_slots(PageKind::kInodes),
                 [&](int slot) { to_read_.push_back({page + slot * kInodeBytes}); });
  }
}

void Sharers::read_piece(Call& call, Cursor cursor) {
  const Pool& pool = call.fs.pool;
  const Pin file = call.try_pin(cursor.inode);
  if (!file) return;
  std::vector<SharedRun> found;
  if (file->type == S_IFREG || file->type == S_IFLNK) {
    // Whoever holds the lock may be waiting for this very thread, to find space.
    if (!try_write_lock_briefly(call, *file)) return busy_.push_back(cursor);
    const WriteLock lock(call, *file, std::adopt_lock);
    const std::uint64_t pages_before = cursor.pages;
    int budget = kSearchRunsMax;
    FileTree(cursor.inode)
        .scan(call.fs.view(), cursor.index, FileTree::kIndexEnd, [&](const Run& run) {
          if (run.first && !run.is_in_whole_extent() && has_shared_pages(pool, run.pages()))
            found.push_back({cursor.inode, run.index, run.first.offset(), run.count});
          cursor.index = run.index + run.count;
          cursor.pages += run.first ? run.count : 0;
          return --budget > 0;
        });
    // A damaged tree whose nodes are shared could yield pieces for ever. One whole scan finds that.
    const std::uint64_t pool_pages = pool.size_bytes() / kPageBytes;
    if (pages_before <= pool_pages && cursor.pages > pool_pages) {
      FileTree(cursor.inode).scan(call.fs.view(), 0, FileTree::kIndexEnd, [](const Run&) {
        return true;
      });
    }
    if (cursor.index != FileTree::kIndexEnd) to_read_.push_back(cursor);
  }
  const LockGuard lock(lock_);
  room_ += 1 + found.size();
  for (const SharedRun& run : found) runs_[extent_of(run.first_page)].push_back(run);
}

std::vector<SharedRun> Sharers::runs_in(std::uint32_t extent) {
  const LockGuard lock(lock_);
  const auto found = runs_.find(extent);
  if (found == runs_.end()) return {};
  std::ranges::sort(found->second);
  return found->second;
}

}  // namespace pmfuse
