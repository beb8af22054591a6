#include "core/persist/persister.h"

#include "base/cpu.h"

namespace pmfuse {

// One thread's turn at persisting. It holds an intent slot, and fills and runs rounds.
class Persister::RoundRunner {
 public:
  explicit RoundRunner(Persister& persister)
      : persister_(persister),
        backlog_(persister.backlog_),
        intent_(persister.coordination_.take_intent_slot()),
        scratch_(persister.scratch_of(intent_)),
        claimant_(intent_.index() + 1) {}

  // Sees to it that the record is durable once finish() returns. Walks back through its
  // predecessors, and claims them on the way forward again.
  Result<> include(RecordId wanted) {
    std::vector<RecordId>& to_visit = scratch_.to_visit;
    to_visit.assign(1, wanted);
    while (!to_visit.empty()) {
      const RecordId id = to_visit.back();
      const unsigned status = backlog_.status(id);
      if (is_settled(status)) {
        to_visit.pop_back();
      } else if (status != Backlog::kPending) {
        PMFUSE_TRY(finish());
        PMFUSE_TRY(persister_.await(id));
      } else if (const std::optional<Predecessors> predecessors = backlog_.predecessors(id)) {
        const auto* const unsettled = std::ranges::find_if(
            *predecessors, [&](RecordId other) { return !is_settled(backlog_.status(other)); });
        if (unsettled != predecessors->end()) {
          to_visit.push_back(*unsettled);
        } else {
          PMFUSE_TRY(claim(id, *predecessors));
        }
      }
    }
    return {};
  }

  // Runs the round so far.
  Result<> finish() {
    if (scratch_.claimed.empty()) return {};
    const bool durable = scratch_.round.run(persister_.coordination_.allocator, intent_);
    if (durable) {
      // Counted first, so that whoever sees the records durable finds the backlog smaller.
      persister_.backlog_persisted_.fetch_add(scratch_.claimed.size(), std::memory_order_relaxed);
      for (const RecordId id : scratch_.claimed) backlog_.set_durable(id);
    }
    scratch_.claimed.clear();
    persister_.progress_.notify_all();
    if (!durable) return refuse(EIO);
    return {};
  }

 private:
  bool is_settled(unsigned status) const {
    return status == Backlog::kDurable || status == claimant_;
  }

  Result<> claim(RecordId id, const Predecessors& predecessors) {
    const Record* const record = backlog_.claim(id, claimant_);
    if (record == nullptr) return {};
    const bool is_dependent = std::ranges::any_of(
        predecessors, [&](RecordId other) { return backlog_.status(other) == claimant_; });
    if (!persister_.shares_rounds_ || !scratch_.round.can_take(*record, is_dependent))
      PMFUSE_TRY(finish());
    scratch_.round.add(*record);
    scratch_.claimed.push_back(id);
    return {};
  }

  Persister& persister_;
  Backlog& backlog_;
  Intent intent_;
  RoundScratch& scratch_;
  const unsigned claimant_;
};

Persister::Persister(Medium& medium, Health& health, Coordination& coordination,
                     const Options& options)
    : medium_(medium),
      health_(health),
      coordination_(coordination),
      commit_(options.commit),
      shares_rounds_(options.shares_rounds),
      is_newest_first_(options.is_newest_first),
      backlog_(std::max(options.queues, options.threads), options.backlog_records,
               /*is_resident=*/options.threads != 0 && !options.on_rest),
      queue_map_(backlog_.queue_count(), options.threads, options.cpus) {
  const unsigned count = std::min(options.threads, backlog_.queue_count());
  for (unsigned i = 0; i < count; ++i) {
    const auto rest = [this, i, count, on_rest = options.on_rest] {
      for (unsigned queue = i; queue < backlog_.queue_count(); queue += count)
        backlog_.shrink(queue);
      on_rest();
    };
    workers_.push_back(std::make_unique<BackgroundWorker>(
        options.interval, [this, i, count] { return make_pass(i, count); }, "pmfuse-persist",
        options.on_rest ? std::function(rest) : nullptr, cpus_of_worker(options.cpus, i)));
  }
}

Persister::~Persister() {
  stop_threads();
  for (const std::atomic<RoundScratch*>& scratch : scratches_) delete scratch.load();
}

// Once a coffer is shared, others guard its intent slots. A persister thread may then still make
// one late pass, which has no record and so leaves the round alone, but may be the first to come
// here.
Persister::RoundScratch& Persister::scratch_of(const Intent& intent) {
  std::atomic<RoundScratch*>& slot = scratches_[intent.index()];
  RoundScratch* scratch = slot.load(std::memory_order_acquire);
  if (scratch != nullptr) return *scratch;
  std::unique_ptr<RoundScratch> made(new RoundScratch{Round(medium_, health_, commit_)});
  return slot.compare_exchange_strong(scratch, made.get()) ? *made.release() : *scratch;
}

Result<RecordId> Persister::submit(Record& record, const Predecessors& predecessors) {
  const unsigned queue = queue_map_.queue_of(current_cpu());
  BackgroundWorker* const worker =
      workers_.empty() ? nullptr : workers_[queue % workers_.size()].get();
  Backlog::Pushed pushed = backlog_.push(queue, record, predecessors);
  while (!pushed.id) {
    backlog_waits_.fetch_add(1, std::memory_order_relaxed);
    if (worker != nullptr) worker->hurry();
    PMFUSE_TRY(worker != nullptr ? await(pushed.oldest) : drain());
    pushed = backlog_.push(queue, record, predecessors);
  }
  // Where a round costs a disk write, it is better to wait until space does run out.
  const bool is_urgent = pushed.is_filling || (pushed.frees_much && !medium_.is_paged());
  if (worker != nullptr && is_urgent) {
    worker->hurry();
  } else if (worker != nullptr && pushed.was_unwatched) {
    worker->alert();
  }
  return pushed.id;
}

Result<> Persister::persist_inline(Coordination& coordination, const Record& record) {
  Intent intent = coordination.take_intent_slot();
  Round& round = scratch_of(intent).round;
  round.add(record);
  if (!round.run(coordination.allocator, intent)) return refuse(EIO);
  return {};
}

Result<> Persister::persist(std::span<const RecordId> ids) {
  if (!std::ranges::all_of(ids, [&](RecordId id) { return is_durable(id); })) {
    RoundRunner runner(*this);
    for (const RecordId id : ids) PMFUSE_TRY(runner.include(id));
    PMFUSE_TRY(runner.finish());
  }
  // A failed round leaves its claims behind, which the slot's next user would take for its own.
  if (health_.has_failed()) return refuse(EIO);
  return {};
}

Result<> Persister::drain() {
  if (backlog_.pushed_count() == 0) return health_.has_failed() ? refuse(EIO) : Result<>();
  return drain_queues(0, 1);
}

Result<> Persister::drain_queues(unsigned first, unsigned stride) {
  absl::InlinedVector<Backlog::Span, 8> spans;
  RoundRunner runner(*this);
  for (unsigned queue = first; queue < backlog_.queue_count(); queue += stride) {
    const Backlog::Span& span = spans.emplace_back(backlog_.outstanding(queue));
    for (std::uint64_t sequence = span.begin; sequence < span.end; ++sequence) {
      if (sequence + 2 < span.end) backlog_.prefetch(Backlog::id_of(queue, sequence + 2));
      const std::uint64_t next =
          is_newest_first_ ? span.end - 1 - (sequence - span.begin) : sequence;
      PMFUSE_TRY(runner.include(Backlog::id_of(queue, next)));
    }
  }
  PMFUSE_TRY(runner.finish());
  if (health_.has_failed()) return refuse(EIO);
  for (const Backlog::Span& span : spans) backlog_.trim(span);
  return {};
}

bool Persister::make_pass(unsigned worker, unsigned worker_count) {
  if (!drain_queues(worker, worker_count)) {
    progress_.notify_all();
    return false;
  }
  bool more = false;
  for (unsigned queue = worker; queue < backlog_.queue_count(); queue += worker_count) {
    more |= !backlog_.unwatch_if_empty(queue);
  }
  return more;
}

std::uint64_t Persister::pending_count() const {
  const std::uint64_t persisted = backlog_persisted_;  // First, or a new record could hide an old.
  const std::uint64_t pushed = backlog_.pushed_count();
  return pushed - std::min(pushed, persisted);
}

void Persister::hurry() {
  constexpr std::uint64_t kQuickRecordsMax = 64;
  const std::uint64_t count = pending_count();
  if (count > kQuickRecordsMax || medium_.is_paged()) {
    wake_threads();
  } else if (count != 0) {
    std::ignore = drain();  // A failed medium fails every later call.
  }
}

void Persister::wake_threads() {
  if (pending_count() == 0) return;
  for (const std::unique_ptr<BackgroundWorker>& worker : workers_) worker->hurry();
}

std::chrono::milliseconds Persister::lateness() const {
  std::chrono::milliseconds most{0};
  for (const std::unique_ptr<BackgroundWorker>& worker : workers_)
    most = std::max(most, worker->lateness());
  return most;
}

Result<> Persister::await_drain() {
  if (workers_.empty()) return drain();
  const std::vector<RecordId> ids = pending();
  if (ids.empty()) return {};
  wake_threads();
  for (const RecordId id : ids) PMFUSE_TRY(await(id));
  return {};
}

Result<> Persister::await(RecordId id) {
  progress_.wait_until([&] { return is_durable(id) || health_.has_failed(); });
  if (!is_durable(id)) return refuse(EIO);
  return {};
}

std::vector<RecordId> Persister::pending() const {
  std::vector<RecordId> ids;
  for (unsigned queue = 0; queue < backlog_.queue_count(); ++queue) {
    const Backlog::Span span = backlog_.outstanding(queue);
    for (std::uint64_t sequence = span.begin; sequence < span.end; ++sequence) {
      if (const RecordId id = Backlog::id_of(queue, sequence); !is_durable(id)) ids.push_back(id);
    }
  }
  return ids;
}

Persister::Counts Persister::counts() const {
  Counts counts{pending_count(), backlog_.capacity(), backlog_waits_};
  for (const std::atomic<RoundScratch*>& slot : scratches_) {
    const RoundScratch* const scratch = slot;
    if (scratch == nullptr) continue;
    const Round::Counts& own = scratch->round.counts();
    counts.persisted_records += own.records;
    counts.records_with_intent += own.records_with_intent;
    counts.rounds += own.rounds;
    counts.rounds_with_intent += own.rounds_with_intent;
  }
  return counts;
}

}  // namespace pmfuse
