#include "volume/reclaim/recount.h"

#include <thread>

#include "base/log.h"
#include "core/alloc/map_sums.h"
#include "core/alloc/maps.h"
#include "core/structures/file_tree.h"
#include "volume/reclaim/reclaim.h"

namespace pmfuse {
namespace {

constexpr int kRecountPassesMax = 32;
// How many runs to count before letting go of a file's lock.
constexpr int kRecountRunsMax = 256;

std::size_t place_in_extent(Offset page) { return page % kExtentBytes / kPageBytes; }

}  // namespace

void Recount::note_sharer(Offset inode) {
  const LockGuard lock(lock_);
  sharers_.insert(inode);
}

// If a watch clears the report, it came after the note. So that pass reads the file, and by waiting
// for its lock sees the whole clone.
void Recount::note_sharing(Offset inode, const Allocation& pages) {
  if (!fs_.marks.is_active()) return;
  note_sharer(inode);
  fs_.marks.report_change(pages);
}

void Recount::add_suspect(Offset page) {
  suspects_[extent_of(page)].pages.set(place_in_extent(page));
}

void Recount::reset() {
  suspects_.clear();
  to_count_.clear();
  passes_ = 0;
  phase_ = Phase::kWatch;
  next_extent_ = 0;
  next_index_ = 0;
  const LockGuard lock(lock_);
  sharers_.clear();
}

bool Recount::step(Call& call, std::uint64_t& freed_bytes) {
  if (suspects_.empty() || passes_ == kRecountPassesMax) {
    if (!suspects_.empty()) give_up();
    return false;
  }
  switch (phase_) {
    case Phase::kWatch:
      watch();
      break;
    case Phase::kCount:
      count(call);
      break;
    case Phase::kSettle:
      if (!reclaim_.has_grace_passed(call)) break;
      settle();
      phase_ = Phase::kCompare;
      break;
    case Phase::kCompare:
      freed_bytes += compare(call);
      if (suspects_.lower_bound(next_extent_) == suspects_.end()) end_pass();
  }
  return true;
}

void Recount::watch() {
  auto& [extent, suspects] = *suspects_.lower_bound(next_extent_);
  suspects.links.fill(0);
  for (std::size_t i = 0; i < kPagesPerExtent; ++i) {
    if (suspects.pages[i]) fs_.marks.forget_change(extent * kExtentBytes + i * kPageBytes);
  }
  next_extent_ = extent + 1;
  if (suspects_.lower_bound(next_extent_) != suspects_.end()) return;

  // From here on, a sharer that the map does not show has a durable record of its destruction.
  if (!fs_.persister.await_drain()) throw Damage(kMediumFailed);
  next_extent_ = 0;
  phase_ = Phase::kCount;
  const LockGuard lock(lock_);
  to_count_ = std::exchange(sharers_, {});
}

void Recount::count(Call& call) {
  if (to_count_.empty()) {
    phase_ = Phase::kSettle;
    return;
  }
  const Offset offset = *to_count_.begin();
  if (const Pin file = call.try_pin(offset)) {
    if (!reclaim_.lock_for_walk(call, *file)) return;
    const ReadLock lock(call, *file, std::adopt_lock);
    if (!file->is_directory() && !count_in(*file)) return;
  } else if (reclaim_.awaits_destruction() && is_allocated_inode(fs_.pool, offset)) {
    // Another thread is destroying the file, and has yet to lower the counts of its pages.
    std::this_thread::yield();
    return settle();
  }
  to_count_.erase(offset);
  next_index_ = 0;
}

// Returns false if the file has more.
bool Recount::count_in(const CachedInode& file) {
  int budget = kRecountRunsMax;
  bool has_suspects = false;
  const auto count_run = [&](const Run& run) {
    next_index_ = run.index + run.count;
    const auto found = suspects_.find(extent_of(run.first.offset()));
    for (std::uint64_t i = 0; run.first && found != suspects_.end() && i < run.count; ++i) {
      const std::size_t place = place_in_extent(run.first.in_run(i).offset());
      has_suspects |= found->second.pages[place];
      if (found->second.links[place] < kShareCountMax) ++found->second.links[place];
    }
    return --budget > 0;
  };
  const bool is_done =
      FileTree(file.offset).scan(fs_.view(), next_index_, FileTree::kIndexEnd, count_run);
  if (has_suspects) note_sharer(file.offset);
  return is_done || next_index_ == FileTree::kIndexEnd;
}

void Recount::settle() {
  fs_.await_destructions();
  if (!fs_.persister.await_drain()) throw Damage(kMediumFailed);
}

// Does one extent, and returns how many bytes that has freed.
std::uint64_t Recount::compare(Call& call) {
  Medium& medium = fs_.pool.medium();
  const auto found = suspects_.lower_bound(next_extent_);
  auto& [extent, suspects] = *found;
  const Offset map = extent * kExtentBytes;
  next_extent_ = extent + 1;

  Transaction transaction(call);
  std::uint64_t freed_bytes = 0;
  bool has_lowered = false;
  for (std::size_t i = 0; i < kPagesPerExtent; ++i) {
    if (!suspects.pages[i]) continue;
    // A change is reported before it reaches the map, so the map must be read first.
    const Offset page = map + i * kPageBytes;
    std::uint64_t word = medium.load(map_word_at(page));
    if (kind_of(word) == PageKind::kShared) {
      if (fs_.marks.has_changed(page)) continue;
      const std::uint64_t links = suspects.links[i];
      // The last of a count goes with a record, which gives the page to the allocator.
      const std::uint64_t exact = std::max<std::uint64_t>(links, 1);
      if (share_count_of(word) < exact)
        throw Damage{map_word_at(page), "a shared page has more links than its count"};
      if (share_count_of(word) > exact) {
        drop_map_sum(medium, page);
        if (!medium.compare_and_store(map_word_at(page), word, shared_word(exact))) continue;
        has_lowered = true;
      }
      if (links == 0) {
        transaction.draft().free({page, 1});
        freed_bytes += kPageBytes;
      }
    }
    suspects.pages.reset(i);
  }
  if (suspects.pages.none()) suspects_.erase(found);

  if (has_lowered) {
    medium.flush(FlushSite::kSweptMap, map, kPageBytes);
    if (!medium.fence(FenceSite::kReclaim)) throw Damage(kMediumFailed);
  }
  if (freed_bytes != 0) transaction.publish();
  return freed_bytes;
}

void Recount::end_pass() {
  phase_ = Phase::kWatch;
  next_extent_ = 0;
  if (++passes_ < kRecountPassesMax || suspects_.empty()) return;
  log(LogLevel::kWarning,
      "some shared pages were cloned too often for reclaim to check their counts; the next mount "
      "will check them");
}

}  // namespace pmfuse
