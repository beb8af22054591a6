// A round: how a group of records enters the durable view. Each step ends with a fence.
//
//   prepare   Flush the new objects, mark them allocated, and write the idle twins.
//   intent    Only if some commit words must land together: log them in an intent (intent.h).
//   commit    Store the commit words, which make all that reachable: links and selectors.
//   release   Only if there is work: unmark what has become unreachable, and retire the intent.
//             Checksums of file data are stored here too (fs/checksums.h), and need no fence.
//
// A crash before the commit leaks the new objects, and one after it leaks the old; reclaim finds
// both. A commit word is essential unless it changes only timestamps. An operation with one
// essential word is atomic as it is, and one with several needs an intent.
//
// A record depends on the earlier ones on its inodes, and must not survive a crash without them.
// The commit mode says how that is kept:
//
//   ordered   A record that depends on one in the round waits for the next round. So a fence lies
//             between dependent records, and each intent holds one operation.
//   batched   Such a record joins the round. All the round's words then go through one intent,
//             which makes it a small redo log of commit words.
//
// The caller sees to it that each record's predecessors are durable or earlier in the round, so no
// other round touches the same inodes. A round takes no inode lock.
#pragma once

#include <vector>

#include "core/options.h"
#include "core/persist/health.h"
#include "core/persist/intent.h"
#include "core/persist/record.h"

namespace pmfuse {

// How many pages and slots a round may free, unless one record alone has more. This bounds how long
// an fsync waits for the release of others' records; fs/transaction.cpp cuts larger frees to fit.
inline std::uint64_t frees_max(const Medium& medium) { return medium.is_paged() ? 64 << 10 : 1024; }
std::uint64_t count_frees(const Record& record);

class Round {
 public:
  Round(Medium& medium, Health& health, CommitMode mode)
      : medium_(medium), health_(health), mode_(mode) {}

  // `is_dependent` says that one of the record's predecessors is in this round.
  bool can_take(const Record& record, bool is_dependent) const;
  // The record must stay where it is until the round has run.
  void add(const Record& record);
  // Makes the records durable and empties the round. False if the medium failed.
  [[nodiscard]] bool run(Allocator& allocator, Intent& intent);

  // Written by one thread at a time, and read by any.
  struct Counts {
    std::atomic<std::uint64_t> rounds{0};
    std::atomic<std::uint64_t> rounds_with_intent{0};
    std::atomic<std::uint64_t> records{0};
    std::atomic<std::uint64_t> records_with_intent{0};
  };
  const Counts& counts() const { return counts_; }

 private:
  // Commit words that are stored under one fence. Group 0 is the round's common one. In ordered
  // mode each record that needs an intent has a further group to itself.
  struct Group {
    std::vector<PmCommitWord> words;
    std::uint64_t records = 0;
    std::uint64_t essential_words = 0;  // Those that carry more than timestamps.
    // Some of the words must land together, or one record must not survive without another.
    bool has_constraints = false;

    bool needs_intent() const { return has_constraints && essential_words > 1; }
    void add_link(const LinkChange& change);
  };
  // All that the round's records did to one inode. Only the last state is written.
  struct MergedUpdate {
    Offset inode;
    InodeChange change;
    const InodeState* state;
    bool is_read;  // Somebody may read its twin after the round.
    std::size_t group;
  };

  std::span<Group> groups() { return {groups_.data(), group_count_}; }
  bool claim_extents(Allocator& allocator);
  bool prepare();
  bool commit(const Group& group, Intent& intent);
  bool release(Allocator& allocator, Intent& intent, bool has_intent);
  void queue_flush(Range range);
  void flush_queued(FlushSite site);

  Medium& medium_;
  Health& health_;
  const CommitMode mode_;

  std::vector<const Record*> records_;
  std::vector<MergedUpdate> inodes_;
  std::vector<Group> groups_{1};  // Those past group_count_ are empty, and kept for their memory.
  std::size_t group_count_ = 1;
  std::uint64_t flips_max_ = 0;  // How many selectors prepare() may add to the words.
  std::uint64_t frees_ = 0;

  // Scratch space, kept between rounds.
  std::vector<std::uint32_t> extents_;
  std::vector<Range> twins_;
  std::vector<Range> to_flush_;
  std::vector<PmCommitWord> notes_;
  std::vector<Allocation> freed_;

  Counts counts_;
};

}  // namespace pmfuse
