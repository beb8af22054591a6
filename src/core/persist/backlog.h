// The records that are not yet durable: a bounded ring for each CPU.
//
// A record goes from pending to claimed to durable, and its entry is then reused. One word of each
// entry holds the record's sequence number above that status. That word only ever rises, so an id
// can be tested at any time with no lock.
#pragma once

#include <atomic>
#include <optional>
#include <vector>

#include "base/locks.h"
#include "core/persist/record.h"

namespace pmfuse {

class Backlog {
 public:
  // A status is one of these two, or in between, the claimant's number.
  static constexpr unsigned kPending = 0;
  static constexpr unsigned kDurable = 0xff;

  // The ids [begin, end) of one queue.
  struct Span {
    unsigned queue;
    std::uint64_t begin;
    std::uint64_t end;
  };

  struct Pushed {
    RecordId id;         // Null if the queue was full.
    RecordId oldest;     // In that case, the record to wait for.
    bool was_unwatched;  // The queue's worker must be told.
    bool is_filling;     // The worker should not wait out its interval.
    bool frees_much;     // A nearly full pool would run out unless these frees are persisted soon.
  };

  // Unless `is_resident`, the rings take memory only as they are used.
  Backlog(unsigned queue_count, unsigned records, bool is_resident = true);
  ~Backlog();

  unsigned queue_count() const { return static_cast<unsigned>(queues_.size()); }
  std::uint64_t capacity() const { return queues_.size() * queue_records_; }
  static RecordId id_of(unsigned queue, std::uint64_t sequence) {
    return {sequence << kQueueBits | queue};
  }

  // Moves the record in, unless the queue is full.
  Pushed push(unsigned queue, Record& record, const Predecessors& predecessors);

  unsigned status(RecordId id) const {
    if (!id) return kDurable;
    const std::uint64_t state = entry_of(id).state.load(std::memory_order_acquire);
    return static_cast<unsigned>(std::min<std::uint64_t>(state - state_of(id, kPending), kDurable));
  }
  // Empty if the record is no longer pending.
  std::optional<Predecessors> predecessors(RecordId id) const;
  // For looking at a pending record while no other thread can claim it.
  const Record& record(RecordId id) const { return entry_of(id).record; }
  // Asks for the lines that most records fill, which were last used on another CPU.
  void prefetch(RecordId id) const;
  // Null if another thread was quicker.
  const Record* claim(RecordId id, unsigned claimant);
  void set_durable(RecordId id);

  // All of a queue's records that may not be durable.
  Span outstanding(unsigned queue) const;
  // Records that all of the span is durable.
  void trim(const Span& span);
  bool is_trimmed(RecordId id) const {
    return id.bits >> kQueueBits < queues_[queue_of(id)].begin.load(std::memory_order_acquire);
  }
  bool has_pending_frees() const;
  std::uint64_t freed_bytes() const;  // By all records so far, durable or not.
  std::uint64_t pushed_count() const;
  // If the queue is empty, returns true, and the next push will report it unwatched.
  bool unwatch_if_empty(unsigned queue);
  // If the queue is empty, gives its memory back.
  void shrink(unsigned queue);

 private:
  static constexpr int kQueueBits = 8;
  static constexpr std::uint64_t kFreedBytesMax = 2 * kExtentBytes;

  // An entry starts as zeros, which status() reads as durable. Its record is then not constructed.
  struct alignas(kLineBytes) Entry {
    std::atomic<std::uint64_t> state;
    // These are atomic since they are read before the record is claimed, while the entry could be
    // reused.
    std::array<std::atomic<std::uint64_t>, Record::kInodesMax + 1> predecessors;
    Record record;
  };

  struct alignas(kLineBytes) Queue {
    Lock lock;                                          // Held to push.
    bool watched ABSL_GUARDED_BY(lock) = false;         // The worker knows that there are records.
    std::uint64_t shrunk_at ABSL_GUARDED_BY(lock) = 1;  // What `end` then was.
    std::atomic<std::uint64_t> end{1};
    std::atomic<std::uint64_t> freeing_end{1};  // Just past the last record that frees something.
    std::atomic<std::uint64_t> freed_bytes{0};
    alignas(kLineBytes) std::atomic<std::uint64_t> begin{1};
  };

  static std::uint64_t state_of(RecordId id, unsigned status) {
    return id.bits >> kQueueBits << 8 | status;
  }
  static unsigned queue_of(RecordId id) { return id.bits % (1 << kQueueBits); }
  Entry& entry_of(RecordId id) const {
    return entries_[queue_of(id) * queue_records_ +
                    ((id.bits >> kQueueBits) & (queue_records_ - 1))];
  }

  void clear_entries(unsigned index, Queue& queue) ABSL_EXCLUSIVE_LOCKS_REQUIRED(queue.lock);

  std::vector<Queue> queues_;
  const std::uint64_t queue_records_;  // A power of two.
  Entry* const entries_;
};

}  // namespace pmfuse
