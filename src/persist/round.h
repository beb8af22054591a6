// A round: how a batch of records enters the durable view. All of the write ordering is here.
//
//   prepare   Flush the new objects, mark them allocated, write the idle twins.        Fence.
//   commit    Store the words that make all that reachable: links and selectors.       Fence.
//   release   Unmark what has become unreachable.                                      Fence.
//
// A crash before the commit leaks the new objects, and one after it leaks the old; reclaim finds
// both. Words that may land in any order are simply stored. If an operation needs several, or one
// operation must not outlive another, they go through an intent, for one more fence.
//
// The caller sees to it that each record's predecessors are durable or earlier in the round, so no
// other round touches the same inodes. A round takes no inode lock.
#pragma once

#include <vector>

#include "persist/generations.h"
#include "persist/health.h"
#include "persist/intent.h"
#include "persist/record.h"

namespace pmfuse {

// The parts of a coffer that a round works on.
struct DurableSide {
  Medium& medium;
  Allocator& allocator;
  // Null in a direct coffer, whose generations are durable before they are handed out.
  Generations* generations;
  IntentSlots& slots;
  Health& health;
  bool is_shared;  // A direct coffer: other processes take whatever a map shows to be free.
};

class Round {
 public:
  explicit Round(const DurableSide& side) : side_(side), medium_(side.medium) {}

  bool has_room_for(const Record& record) const;
  // The record must stay where it is until the round has run.
  void add(const Record& record);
  // Makes the records durable and empties the round. False if the medium failed.
  [[nodiscard]] bool run(Intent& intent);

  std::uint64_t run_count() const { return run_count_.load(std::memory_order_relaxed); }
  std::uint64_t intent_count() const { return intent_count_.load(std::memory_order_relaxed); }
  std::uint64_t record_count() const { return record_count_.load(std::memory_order_relaxed); }

 private:
  // All that the round's records did to one inode. Only the last state is written.
  struct Merged {
    Offset inode;
    InodeChange change;
    const InodeState* state;
    bool is_read;  // Somebody may read its twin after the round.
  };

  void add_link(const LinkChange& change);
  bool claim_extents();
  bool prepare();
  bool commit(Intent& intent);
  bool release(Intent& intent);
  bool release_shared(Intent& intent);
  void queue_flush(Range range);
  void flush_queued(FlushSite site);

  const DurableSide side_;
  Medium& medium_;

  std::vector<const Record*> records_;
  std::vector<Merged> inodes_;
  std::vector<PmCommitWord> words_;
  std::uint64_t flips_max_ = 0;     // How many selectors prepare() may add to the words.
  std::uint64_t atomic_words_ = 0;  // Stores that carry more than timestamps.
  bool entangled_ = false;          // Some of them must land together, or in order.
  bool has_new_inodes_ = false;
  bool has_intent_ = false;

  // Scratch space, kept between rounds.
  std::vector<std::uint32_t> extents_;
  std::vector<Range> twins_;
  std::vector<Range> to_flush_;
  std::vector<PmCommitWord> notes_;
  std::vector<Allocation> freed_;

  // Written by one thread at a time, and read by any.
  std::atomic<std::uint64_t> run_count_{0};
  std::atomic<std::uint64_t> intent_count_{0};
  std::atomic<std::uint64_t> record_count_{0};
};

}  // namespace pmfuse
