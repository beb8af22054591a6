// Decides which records make a round, and who runs it.
//
// Any thread may persist any record: a persister thread works through its queues, and an fsync
// takes just the records that it needs. A thread claims a record only once all its predecessors
// are durable or claimed by itself. It waits for another thread's claim only while it has none of
// its own, so there is no deadlock.
#pragma once

#include <chrono>
#include <memory>

#include "base/result.h"
#include "persist/backlog.h"
#include "persist/round.h"
#include "persist/worker.h"

namespace pmfuse {

class Persister {
 public:
  struct Options {
    unsigned threads;
    std::chrono::milliseconds interval;
    unsigned queues;
    unsigned backlog_records;
  };

  struct Counts {
    std::uint64_t backlog_records;
    std::uint64_t backlog_limit;
    std::uint64_t backlog_waits;
    std::uint64_t persisted_records;
    std::uint64_t rounds;
    std::uint64_t rounds_with_intent;
  };

  Persister(const DurableSide& side, const Options& options);
  // Stops the threads. What is pending stays so.
  ~Persister();

  // Each of the calls that return a Result gives EIO once the medium has failed.

  // Queues the record, with no flush and no fence. Waits if the backlog is full.
  Result<Ticket> submit(Record& record, const Predecessors& predecessors);
  // Persists a record that has no pending predecessor, at once, on this thread.
  Result<> persist_inline(const Record& record);

  bool is_durable(Ticket ticket) const { return backlog_.status(ticket) == Backlog::kDurable; }
  // Lags behind that by up to one pass, but reads no line that the persister is busy with.
  bool is_known_durable(Ticket ticket) const { return backlog_.is_trimmed(ticket); }
  // Persist these records and all that they depend on, on this thread.
  Result<> persist(std::span<const Ticket> tickets);
  Result<> persist(Ticket ticket) { return persist({&ticket, 1}); }
  // Persists all that has been submitted, on this thread.
  Result<> drain();
  // The same, but left to the persister threads if there are any.
  Result<> await_drain();

  bool has_pending_frees() const { return backlog_.has_pending_frees(); }
  // Queue by queue, oldest first.
  std::vector<Ticket> pending() const;
  const Backlog& backlog() const { return backlog_; }
  Counts counts() const;
  void stop_threads() { workers_.clear(); }

 private:
  class Batch;
  // What goes with an intent slot, and is guarded by it.
  struct Desk {
    explicit Desk(const DurableSide& side) : round(side) {}
    Round round;
    std::vector<Ticket> claimed;
    std::vector<Ticket> to_visit;
  };

  Desk& desk_of(const Intent& intent);
  Result<> drain_queues(unsigned first, unsigned stride);
  bool make_pass(unsigned worker, unsigned worker_count);
  Result<> await(Ticket ticket);

  const DurableSide side_;
  Backlog backlog_;
  std::array<std::atomic<Desk*>, kIntentSlotCount> desks_{};  // Made on first use.
  alignas(kLineBytes) Signal progress_;
  std::atomic<std::uint64_t> backlog_waits_{0};
  std::atomic<std::uint64_t> backlog_persisted_{0};
  alignas(kLineBytes)
      std::vector<std::unique_ptr<Worker>> workers_;  // Worker i has queues i, i + n, ...
};

}  // namespace pmfuse
