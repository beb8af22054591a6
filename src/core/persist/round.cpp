#include "core/persist/round.h"

#include "base/check.h"
#include "core/alloc/maps.h"
#include "core/structures/sums.h"

namespace pmfuse {
namespace {

// Bounds how long an fsync can wait behind a round that holds one of its records. Where a fence
// costs a disk write, it is better shared more widely.
constexpr std::size_t kRecordsMax = 128;
constexpr std::size_t kPagedRecordsMax = 1024;

// An inode with no name is unreachable once the round has committed, so its twin can stay as it is.
bool is_twin_read(const InodeUpdate& update) {
  return update.state.attributes.link_count != 0 || update.is_read_by_others;
}

// The record's commit words, less those that change only timestamps, which may land at any time.
std::uint64_t count_essential_words(const Record& record) {
  std::uint64_t count = 0;
  for (const LinkChange& change : record.delta.links) count += change.count;
  for (const InodeUpdate& update : record.inodes)
    count += update.change == InodeChange::kAtomic && is_twin_read(update) ? 1 : 0;
  return count;
}

void count_up(std::atomic<std::uint64_t>& counter, std::uint64_t amount) {
  counter.store(counter.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
}

}  // namespace

std::uint64_t count_frees(const Record& record) {
  std::uint64_t count = 0;
  for (const Allocation& allocation : record.delta.freed) count += allocation.count;
  return count;
}

bool Round::can_take(const Record& record, bool is_dependent) const {
  if (is_dependent && mode_ == CommitMode::kOrdered) return false;
  const std::uint64_t words =
      groups_[0].words.size() + flips_max_ + record.delta.links.size() + record.inodes.size();
  return words <= PmIntent::kWordsMax &&
         records_.size() < (medium_.is_paged() ? kPagedRecordsMax : kRecordsMax) &&
         (records_.empty() || frees_ + count_frees(record) <= frees_max(medium_));
}

void Round::add(const Record& record) {
  PMFUSE_CHECK(can_take(record, /*is_dependent=*/false));
  records_.push_back(&record);
  frees_ += count_frees(record);

  const bool has_several_words = count_essential_words(record) > 1;
  const std::size_t index = has_several_words && mode_ == CommitMode::kOrdered ? group_count_++ : 0;
  if (index == groups_.size()) groups_.emplace_back();
  Group& group = groups_[index];
  ++group.records;
  group.has_constraints |= has_several_words;
  for (const LinkChange& change : record.delta.links) group.add_link(change);

  for (const InodeUpdate& update : record.inodes) {
    const bool is_new = update.change == InodeChange::kNew;
    const MergedUpdate own{update.inode, update.change, &update.state, is_twin_read(update), index};
    const auto earlier =
        is_new ? inodes_.end() : std::ranges::find(inodes_, update.inode, &MergedUpdate::inode);
    if (earlier == inodes_.end()) {
      inodes_.push_back(own);
      flips_max_ += is_new ? 0 : 1;
      continue;
    }
    PMFUSE_CHECK(mode_ == CommitMode::kBatched);
    const InodeChange greatest = std::max(earlier->change, update.change);
    *earlier = own;
    earlier->change = greatest;
    group.has_constraints = true;  // This record must not survive without the earlier one.
  }
}

void Round::Group::add_link(const LinkChange& change) {
  essential_words += change.count;
  if (!words.empty()) {
    // Appends to a file tend to continue one another, within a node.
    PmCommitWord& last = words.back();
    const bool continues = change.link == last.offset() + bytes_of(last) &&
                           change.link % sizeof(PmTreeNode) != 0 &&
                           change.first == Pointer(last.value).in_run(last.link_count());
    if (continues) {
      last = link_commit_word(last.offset(), Pointer(last.value), last.link_count() + change.count);
      return;
    }
  }
  words.push_back(link_commit_word(change.link, change.first, change.count));
}

bool Round::run(Allocator& allocator, Intent& intent) {
  bool is_durable = !health_.has_failed() && claim_extents(allocator) && prepare();
  std::uint64_t records_with_intent = 0;
  for (Group& group : groups()) {
    is_durable = is_durable && commit(group, intent);
    if (group.needs_intent()) records_with_intent += group.records;
    group.words.clear();
    group = {std::move(group.words)};
  }
  is_durable = is_durable && release(allocator, intent, records_with_intent != 0);

  if (is_durable) {
    count_up(counts_.rounds, 1);
    count_up(counts_.rounds_with_intent, records_with_intent != 0 ? 1 : 0);
    count_up(counts_.records, records_.size());
    count_up(counts_.records_with_intent, records_with_intent);
  } else {
    health_.report_failed_round();
  }
  records_.clear();
  inodes_.clear();
  group_count_ = 1;
  flips_max_ = frees_ = 0;
  return is_durable;
}

bool Round::claim_extents(Allocator& allocator) {
  extents_.clear();
  for (const Record* record : records_) {
    for (const NewObject& object : record->delta.allocated) {
      const std::uint32_t extent = extent_of(object.allocation.offset);
      if (std::ranges::find(extents_, extent) == extents_.end()) extents_.push_back(extent);
    }
  }
  return allocator.claim(extents_);
}

// Nothing stored here is reachable, so it may land in any order. mark_allocated() uses an atomic
// instruction, which would wait for earlier flushes, so all the stores come first.
bool Round::prepare() {
  for (const Record* record : records_) {
    for (const auto& [allocation, inode, page_index] : record->delta.allocated) {
      mark_allocated(medium_, allocation, inode, page_index);
      queue_flush({map_offset_of(allocation), map_bytes_of(allocation)});
    }
  }
  twins_.clear();
  for (const auto& [inode, change, state, is_read, group] : inodes_) {
    if (change == InodeChange::kNone || !is_read) continue;
    const WrittenTwin twin = write_twin(medium_, inode, *state, change == InodeChange::kNew);
    twins_.push_back(twin.range);
    if (change != InodeChange::kNew) groups_[group].words.push_back({inode, twin.selector});
    if (change == InodeChange::kAtomic) ++groups_[group].essential_words;
  }

  flush_queued(FlushSite::kAllocation);
  for (const Range& twin : twins_) medium_.flush(FlushSite::kInodeCopy, twin.offset, twin.bytes);
  for (const Record* record : records_) {
    for (const Range& range : record->delta.dirty) queue_flush(range);
  }
  flush_queued(FlushSite::kNewObject);
  // A crash from here to the commit point leaks the new objects.
  if (!medium_.fence(FenceSite::kPrepare)) return false;
  for (const Record* record : records_) {
    const Offset file = record->inodes.empty() ? Offset{} : record->inodes.back().inode;
    for (const Range& range : record->delta.dirty) {
      if (!health_.check_stored(range.offset, range.bytes, file)) return false;
    }
  }
  return true;
}

bool Round::commit(const Group& group, Intent& intent) {
  if (group.words.empty()) return true;
  if (group.needs_intent()) {
    intent.log(group.words);
    // COMMIT POINT, with an intent. After a crash from here on, the next mount stores the words.
    if (!medium_.fence(FenceSite::kIntent)) return false;
  } else {
    notes_.clear();
    for (const PmCommitWord& word : group.words) notes_.push_back({word.offset(), bytes_of(word)});
    intent.note(notes_);
  }

  // With no intent, an operation has at most one essential word, and may survive from its store on.
  for (const PmCommitWord& word : group.words) {
    store_commit_word(medium_, word);
    queue_flush({word.offset(), bytes_of(word)});
  }
  flush_queued(FlushSite::kCommitWord);
  // COMMIT POINT, with no intent. The operations are now sure to survive.
  return medium_.fence(FenceSite::kCommit);
}

// A crash before this step's fence leaks the old objects.
bool Round::release(Allocator& allocator, Intent& intent, bool has_intent) {
  // The bytes that a checksum covers are durable now, and no object has been reused yet.
  for (const Record* record : records_) {
    for (const NewSum& sum : record->delta.sums) {
      if (store_sum(medium_, sum)) queue_flush({sum.link, sizeof(PmLink)});
    }
  }
  flush_queued(FlushSite::kNewSum);

  freed_.clear();
  for (const Record* record : records_) {
    for (const Allocation& object : record->delta.freed) {
      try {
        if (allocator.unmark(object, freed_))
          queue_flush({map_offset_of(object), map_bytes_of(object)});
      } catch (const Damage& damage) {
        health_.report(damage);  // The object leaks, and the records are durable all the same.
      }
    }
  }
  const bool needs_fence = has_intent || !to_flush_.empty();
  flush_queued(FlushSite::kRelease);
  // A mount would replay the intent. So the intent must be void before a later round changes one of
  // its words, or reuses an object in which one lies.
  if (has_intent) intent.retire();
  if (needs_fence && !medium_.fence(FenceSite::kRetire)) return false;
  if (!freed_.empty()) allocator.free(freed_);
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
