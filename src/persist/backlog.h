// The records that are not yet durable: a bounded ring for each CPU.
//
// A record goes from pending to claimed to durable, and its place is then reused. One word of each
// place holds the record's sequence number above that status. It only ever rises, so a ticket can
// be tested at any time with no lock.
#pragma once

#include <atomic>
#include <optional>
#include <vector>

#include "base/locks.h"
#include "persist/record.h"

namespace pmfuse {

class Backlog {
 public:
  // A status is one of these two, or in between, the claimant's number.
  static constexpr unsigned kPending = 0;
  static constexpr unsigned kDurable = 0xff;

  // The tickets [begin, end) of one queue.
  struct Span {
    unsigned queue;
    std::uint64_t begin;
    std::uint64_t end;
  };

  struct Pushed {
    Ticket ticket;       // Null if the queue was full.
    Ticket oldest;       // In that case, the record to wait for.
    bool was_unwatched;  // The queue's worker must be told.
    bool is_filling;     // It should not wait out its interval.
    bool frees_much;     // Nor should it if space matters: a nearly full pool would run out.
  };

  Backlog(unsigned queue_count, unsigned records);

  unsigned queue_count() const { return static_cast<unsigned>(queues_.size()); }
  std::uint64_t capacity() const { return queues_.size() * queue_records_; }
  static Ticket ticket(unsigned queue, std::uint64_t sequence) {
    return {sequence << kQueueBits | queue};
  }

  // Moves the record in, unless the queue is full.
  Pushed push(unsigned queue, Record& record, const Predecessors& predecessors);

  unsigned status(Ticket ticket) const {
    if (!ticket) return kDurable;
    const std::uint64_t state = place_of(ticket).state.load(std::memory_order_acquire);
    return static_cast<unsigned>(
        std::min<std::uint64_t>(state - state_of(ticket, kPending), kDurable));
  }
  // Empty if the record is no longer pending.
  std::optional<Predecessors> predecessors(Ticket ticket) const;
  // For looking at a pending record while no other thread can claim it.
  const Record& record(Ticket ticket) const { return place_of(ticket).record; }
  // Asks for the lines that most records fill, which were last used on another CPU.
  void prefetch(Ticket ticket) const;
  // Null if another thread was quicker.
  const Record* claim(Ticket ticket, unsigned claimant);
  void set_durable(Ticket ticket);

  // All of a queue's records that may not be durable.
  Span outstanding(unsigned queue) const;
  // Says that all of them are now.
  void trim(const Span& span);
  bool is_trimmed(Ticket ticket) const {
    return ticket.bits >> kQueueBits <
           queues_[queue_of(ticket)].begin.load(std::memory_order_acquire);
  }
  bool has_pending_frees() const;
  std::uint64_t pushed_count() const;
  // If the queue is empty, returns true, and the next push will report it unwatched.
  bool unwatch_if_empty(unsigned queue);

 private:
  static constexpr int kQueueBits = 8;
  static constexpr std::uint64_t kFreedBytesMax = 2 * kExtentBytes;

  struct alignas(kLineBytes) Place {
    std::atomic<std::uint64_t> state{kDurable};
    // Read before the record is claimed, when the place could be reused.
    std::array<std::atomic<std::uint64_t>, Record::kInodesMax + 1> predecessors{};
    Record record;
  };

  struct alignas(kLineBytes) Queue {
    Lock lock;  // Of those who push.
    bool watched = false;
    std::uint64_t freed_bytes = 0;  // Since a push last said frees_much.
    std::atomic<std::uint64_t> end{1};
    std::atomic<std::uint64_t> freeing_end{1};  // Just past the last record that frees something.
    alignas(kLineBytes) std::atomic<std::uint64_t> begin{1};
  };

  static std::uint64_t state_of(Ticket ticket, unsigned status) {
    return ticket.bits >> kQueueBits << 8 | status;
  }
  static unsigned queue_of(Ticket ticket) { return ticket.bits % (1 << kQueueBits); }
  Place& place_of(Ticket ticket) const {
    return places_[queue_of(ticket) * queue_records_ +
                   ((ticket.bits >> kQueueBits) & (queue_records_ - 1))];
  }

  std::vector<Queue> queues_;
  const std::uint64_t queue_records_;  // A power of two.
  const std::unique_ptr<Place[]> places_;
};

}  // namespace pmfuse
