// Decides which records make a round, and who runs it.
//
// Any thread may persist any record: a persister thread works through its queues, and an fsync
// takes just the records that it needs. A thread claims a record only once all its predecessors
// are durable or claimed by itself. A thread waits for another's claim only while it has none of
// its own, so there is no deadlock.
#pragma once

#include <chrono>
#include <memory>
#include <span>

#include "base/affinity.h"
#include "base/background_worker.h"
#include "base/result.h"
#include "core/coordination.h"
#include "core/persist/backlog.h"
#include "core/persist/round.h"

namespace pmfuse {

class Persister {
 public:
  struct Options {
    CommitMode commit;
    unsigned threads;
    std::span<const CpuList> cpus;  // The threads take these in turn.
    std::chrono::milliseconds interval;
    unsigned queues;
    unsigned backlog_records;
    bool shares_rounds = true;
    bool is_newest_first = false;
    // With this, an idle persister has no thread and its backlog no memory. It calls this too.
    std::function<void()> on_rest;
  };

  struct Counts {
    std::uint64_t backlog_records;
    std::uint64_t backlog_limit;
    std::uint64_t backlog_waits;
    std::uint64_t persisted_records;
    std::uint64_t records_with_intent;
    std::uint64_t rounds;
    std::uint64_t rounds_with_intent;
  };

  // `coordination` serves whichever thread persists records of the backlog. A sync file system
  // queues none.
  Persister(Medium& medium, Health& health, Coordination& coordination, const Options& options);
  // Stops the threads. What is pending stays so.
  ~Persister();

  // Each of the calls that return a Result gives EIO once the medium has failed.

  // Queues the record, with no flush and no fence. Waits if the backlog is full.
  Result<RecordId> submit(Record& record, const Predecessors& predecessors);
  // Persists a record that has no pending predecessor, at once, on this thread.
  Result<> persist_inline(Coordination& coordination, const Record& record);

  bool is_durable(RecordId id) const { return backlog_.status(id) == Backlog::kDurable; }
  // Like is_durable(), but may still say no until the persister ends its pass. In return it reads
  // no cache line that the persister is writing.
  bool is_known_durable(RecordId id) const { return backlog_.is_trimmed(id); }
  // Persist these records and all that they depend on, on this thread.
  Result<> persist(std::span<const RecordId> ids);
  Result<> persist(RecordId id) { return persist({&id, 1}); }
  // Persists all that has been submitted, on this thread.
  Result<> drain();
  // Like drain(), but leaves the work to the persister threads if there are any.
  Result<> await_drain();
  // Persists what is pending without waiting out the interval: on this thread if that is about as
  // quick as waking a persister thread, and otherwise on those.
  void hurry();
  // The same, but only ever on the persister threads, so it never waits.
  void wake_threads();
  // How far the slowest persister thread is behind its time.
  std::chrono::milliseconds lateness() const;

  bool has_pending_frees() const { return backlog_.has_pending_frees(); }
  // The records that are not durable, queue by queue and oldest first.
  std::vector<RecordId> pending() const;
  const Backlog& backlog() const { return backlog_; }
  Counts counts() const;
  void stop_threads() { workers_.clear(); }

 private:
  class RoundRunner;
  // What goes with an intent slot, and is guarded by it.
  struct RoundScratch {
    Round round;
    std::vector<RecordId> claimed;
    std::vector<RecordId> to_visit;
  };

  std::uint64_t pending_count() const;
  RoundScratch& scratch_of(const Intent& intent);
  Result<> drain_queues(unsigned first, unsigned stride);
  bool make_pass(unsigned worker, unsigned worker_count);
  Result<> await(RecordId id);

  Medium& medium_;
  Health& health_;
  Coordination& coordination_;
  const CommitMode commit_;
  const bool shares_rounds_;
  const bool is_newest_first_;
  Backlog backlog_;
  const QueueMap queue_map_;
  std::array<std::atomic<RoundScratch*>, kIntentSlotCount> scratches_{};  // Made on first use.
  alignas(kLineBytes) Signal progress_;
  std::atomic<std::uint64_t> backlog_waits_{0};
  std::atomic<std::uint64_t> backlog_persisted_{0};
  alignas(kLineBytes) std::vector<
      std::unique_ptr<BackgroundWorker>> workers_;  // BackgroundWorker i has queues i, i + n, ...
};

}  // namespace pmfuse
