#include "persist/round.h"

#include "alloc/maps.h"
#include "base/check.h"

namespace pmfuse {
namespace {

// Bounds how long an fsync can wait behind a round that holds one of its records. Where a fence
// costs a disk write, it is better shared more widely.
constexpr std::size_t kRecordsMax = 128;
constexpr std::size_t kPagedRecordsMax = 1024;

// An inode with no name is unreachable once the round has committed, so its twin can stay as it is.
bool is_twin_read(const InodeUpdate& update) {
  return update.state.attributes.link_count != 0 || update.is_shared_orphan;
}

void count_up(std::atomic<std::uint64_t>& counter, std::uint64_t amount) {
  counter.store(counter.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
}

}  // namespace

bool Round::has_room_for(const Record& record) const {
  const std::uint64_t words =
      words_.size() + flips_max_ + record.delta.links.size() + record.inodes.size();
  return words <= PmIntent::kWordsMax &&
         records_.size() < (medium_.is_paged() ? kPagedRecordsMax : kRecordsMax);
}

void Round::add(const Record& record) {
  PMFUSE_CHECK(has_room_for(record));
  records_.push_back(&record);
  std::uint64_t own_words = 0;
  for (const LinkChange& change : record.delta.links) {
    add_link(change);
    own_words += change.count;
  }
  atomic_words_ += own_words;

  for (const InodeUpdate& update : record.inodes) {
    if (update.change == InodeChange::kAtomic && is_twin_read(update)) ++own_words;
    const bool is_new = update.change == InodeChange::kNew;
    const auto merged =
        is_new ? inodes_.end() : std::ranges::find(inodes_, update.inode, &Merged::inode);
    if (merged == inodes_.end()) {
      inodes_.push_back({update.inode, update.change, &update.state, is_twin_read(update)});
      has_new_inodes_ |= is_new;
      flips_max_ += is_new ? 0 : 1;
    } else {
      *merged = {update.inode, std::max(merged->change, update.change), &update.state,
                 is_twin_read(update)};
      entangled_ = true;  // This operation must not survive without the earlier one.
    }
  }
  entangled_ |= own_words > 1;
}

void Round::add_link(const LinkChange& change) {
  if (!words_.empty()) {
    // Appends to a file tend to continue one another, within a node.
    PmCommitWord& last = words_.back();
    const bool continues = change.link == last.offset() + bytes_of(last) &&
                           change.link % sizeof(PmNode) != 0 &&
                           change.first == Pointer(last.value).in_run(last.link_count());
    if (continues) {
      last = link_commit_word(last.offset(), Pointer(last.value), last.link_count() + change.count);
      return;
    }
  }
  words_.push_back(link_commit_word(change.link, change.first, change.count));
}

bool Round::run(Intent& intent) {
  const bool durable = claim_extents() && prepare() && commit(intent) &&
                       (side_.is_shared ? release_shared(intent) : release(intent));
  if (durable) {
    count_up(run_count_, 1);
    count_up(intent_count_, has_intent_ ? 1 : 0);
    count_up(record_count_, records_.size());
  } else {
    side_.health.report(kMediumFailed);
  }
  records_.clear();
  inodes_.clear();
  words_.clear();
  flips_max_ = atomic_words_ = 0;
  entangled_ = has_new_inodes_ = has_intent_ = false;
  return durable;
}

bool Round::claim_extents() {
  extents_.clear();
  for (const Record* record : records_) {
    for (const NewObject& object : record->delta.allocated) {
      if (!side_.allocator.needs_claim(object.allocation.offset)) continue;
      const auto extent = static_cast<std::uint32_t>(object.allocation.offset / kExtentBytes);
      if (std::ranges::find(extents_, extent) == extents_.end()) extents_.push_back(extent);
    }
  }
  return extents_.empty() || side_.allocator.claim(extents_);
}

// Nothing stored here is reachable, so it may land in any order. The stores come before the
// flushes, since an atomic instruction waits for the flushes ahead of it.
bool Round::prepare() {
  if (medium_.has_failed()) return false;
  for (const Record* record : records_) {
    for (const auto& [allocation, inode, page_index] : record->delta.allocated) {
      mark_allocated(medium_, allocation, inode, page_index);
      queue_flush({map_offset_of(allocation), map_bytes_of(allocation)});
    }
  }
  twins_.clear();
  for (const auto& [inode, change, state, is_read] : inodes_) {
    if (change == InodeChange::kNone || !is_read) continue;
    const WrittenTwin twin = write_twin(medium_, inode, *state, change == InodeChange::kNew);
    twins_.push_back(twin.range);
    if (change != InodeChange::kNew) words_.push_back({inode, twin.selector});
    if (change == InodeChange::kAtomic) ++atomic_words_;
  }

  const std::uint64_t generation_limit =
      has_new_inodes_ && side_.generations != nullptr
          ? side_.generations->store_limit(FlushSite::kGeneration)
          : 0;
  flush_queued(FlushSite::kAllocation);
  for (const Range& twin : twins_) medium_.flush(FlushSite::kInodeCopy, twin.offset, twin.bytes);
  for (const Record* record : records_) {
    for (const Range& range : record->delta.dirty) queue_flush(range);
  }
  flush_queued(FlushSite::kNewObject);
  // A crash from here to the commit point leaks the new objects.
  if (!medium_.fence(FenceSite::kPrepare)) return false;
  if (generation_limit != 0) side_.generations->confirm_limit(generation_limit);
  return true;
}

bool Round::commit(Intent& intent) {
  if (words_.empty()) return true;
  has_intent_ = entangled_ && atomic_words_ > 1;
  if (has_intent_) {
    intent.seal(words_);
    if (!medium_.fence(FenceSite::kIntent)) return false;  // Commit point, for the whole round.
  } else {
    notes_.clear();
    for (const PmCommitWord& word : words_) notes_.push_back({word.offset(), bytes_of(word)});
    intent.note(notes_);
  }

  // With no intent each word is one operation, which may survive from its store on.
  for (const PmCommitWord& word : words_) {
    store_commit_word(medium_, word);
    queue_flush({word.offset(), bytes_of(word)});
  }
  flush_queued(FlushSite::kCommitWord);
  return medium_.fence(FenceSite::kCommit);  // Commit point, with no intent.
}

// A crash before its fence leaks the old objects.
bool Round::release(Intent& intent) {
  freed_.clear();
  for (const Record* record : records_) {
    for (const Allocation& allocation : record->delta.freed) {
      try {
        side_.allocator.load_map_of(allocation.offset);
        mark_free(medium_, allocation);
        queue_flush({map_offset_of(allocation), map_bytes_of(allocation)});
        freed_.push_back(allocation);
      } catch (const Damage& damage) {
        side_.health.report(damage);  // The object leaks, and the records are durable all the same.
      }
    }
  }
  if (!has_intent_ && freed_.empty()) return true;
  flush_queued(FlushSite::kRelease);
  // The intent must be void before a later round changes one of its words.
  if (has_intent_) intent.retire();
  if (!medium_.fence(FenceSite::kRetire)) return false;
  if (!freed_.empty()) side_.allocator.give_back(freed_);
  return true;
}

// An object is reused the moment it is unmarked, so the intent, whose words may lie in it, must be
// void before that. The unmarking needs no flush: if it is lost, the object only leaks.
bool Round::release_shared(Intent& intent) {
  if (has_intent_) {
    intent.retire();
    if (!medium_.fence(FenceSite::kSharedRetire)) return false;
  }
  for (const Record* record : records_) side_.allocator.give_back(record->delta.freed);
  return true;
}

// Neighbouring records mostly dirty the same few lines, or the next ones.
void Round::queue_flush(Range range) {
  constexpr std::size_t kLookBack = 4;
  const Offset begin = range.offset / kLineBytes * kLineBytes;
  const Offset end = begin + lines_in(range.offset, range.bytes) * kLineBytes;
  for (std::size_t back = 1; back <= std::min(kLookBack, to_flush_.size()); ++back) {
    Range& queued = to_flush_[to_flush_.size() - back];
    if (begin < queued.offset || begin > queued.offset + queued.bytes) continue;
    queued.bytes = std::max(queued.bytes, end - queued.offset);
    return;
  }
  to_flush_.push_back({begin, end - begin});
}

void Round::flush_queued(FlushSite site) {
  for (const Range& range : to_flush_) medium_.flush(site, range.offset, range.bytes);
  to_flush_.clear();
}

}  // namespace pmfuse
