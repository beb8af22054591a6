#include "persist/persister.h"

#include "base/cpu.h"

namespace pmfuse {

// One thread's turn at persisting: it holds an intent slot, and fills and runs rounds.
class Persister::Batch {
 public:
  explicit Batch(Persister& persister)
      : persister_(persister),
        backlog_(persister.backlog_),
        intent_(persister.side_.slots),
        desk_(persister.desk_of(intent_)),
        claimant_(intent_.index() + 1) {}

  // Sees to it that the record is durable once finish() returns. Walks back through its
  // predecessors, and claims them on the way forward again.
  Result<> include(Ticket wanted) {
    std::vector<Ticket>& to_visit = desk_.to_visit;
    to_visit.assign(1, wanted);
    while (!to_visit.empty()) {
      const Ticket ticket = to_visit.back();
      const unsigned status = backlog_.status(ticket);
      if (is_settled(status)) {
        to_visit.pop_back();
      } else if (status != Backlog::kPending) {
        PMFUSE_TRY(finish());
        PMFUSE_TRY(persister_.await(ticket));
      } else if (const std::optional<Predecessors> predecessors = backlog_.predecessors(ticket)) {
        const auto* const unsettled = std::ranges::find_if(
            *predecessors, [&](Ticket other) { return !is_settled(backlog_.status(other)); });
        if (unsettled != predecessors->end()) {
          to_visit.push_back(*unsettled);
        } else {
          PMFUSE_TRY(claim(ticket));
        }
      }
    }
    return {};
  }

  // Runs the round so far.
  Result<> finish() {
    if (desk_.claimed.empty()) return {};
    const bool durable = desk_.round.run(intent_);
    if (durable) {
      // Counted first, so that whoever sees the records durable finds the backlog smaller.
      persister_.backlog_persisted_.fetch_add(desk_.claimed.size(), std::memory_order_relaxed);
      for (const Ticket ticket : desk_.claimed) backlog_.set_durable(ticket);
    }
    desk_.claimed.clear();
    persister_.progress_.notify_all();
    if (!durable) return refuse(EIO);
    return {};
  }

 private:
  bool is_settled(unsigned status) const {
    return status == Backlog::kDurable || status == claimant_;
  }

  Result<> claim(Ticket ticket) {
    const Record* const record = backlog_.claim(ticket, claimant_);
    if (record == nullptr) return {};
    if (!desk_.round.has_room_for(*record)) PMFUSE_TRY(finish());
    desk_.round.add(*record);
    desk_.claimed.push_back(ticket);
    return {};
  }

  Persister& persister_;
  Backlog& backlog_;
  Intent intent_;
  Desk& desk_;
  const unsigned claimant_;
};

Persister::Persister(const DurableSide& side, const Options& options)
    : side_(side), backlog_(std::max(options.queues, options.threads), options.backlog_records) {
  const unsigned count = std::min(options.threads, backlog_.queue_count());
  for (unsigned i = 0; i < count; ++i) {
    workers_.push_back(std::make_unique<Worker>(options.interval,
                                                [this, i, count] { return make_pass(i, count); }));
  }
}

Persister::~Persister() {
  stop_threads();
  for (const std::atomic<Desk*>& desk : desks_) delete desk.load();
}

Persister::Desk& Persister::desk_of(const Intent& intent) {
  std::atomic<Desk*>& desk = desks_[intent.index()];
  if (desk.load(std::memory_order_relaxed) == nullptr) desk = new Desk(side_);
  return *desk.load(std::memory_order_relaxed);
}

Result<Ticket> Persister::submit(Record& record, const Predecessors& predecessors) {
  const unsigned queue = current_cpu() % backlog_.queue_count();
  Worker* const worker = workers_.empty() ? nullptr : workers_[queue % workers_.size()].get();
  Backlog::Pushed pushed = backlog_.push(queue, record, predecessors);
  while (!pushed.ticket) {
    backlog_waits_.fetch_add(1, std::memory_order_relaxed);
    if (worker != nullptr) worker->hurry();
    PMFUSE_TRY(worker != nullptr ? await(pushed.oldest) : drain());
    pushed = backlog_.push(queue, record, predecessors);
  }
  // Where a round costs a disk write, it is better to wait until space does run out.
  const bool is_urgent = pushed.is_filling || (pushed.frees_much && !side_.medium.is_paged());
  if (worker != nullptr && is_urgent) {
    worker->hurry();
  } else if (worker != nullptr && pushed.was_unwatched) {
    worker->alert();
  }
  return pushed.ticket;
}

Result<> Persister::persist_inline(const Record& record) {
  Intent intent(side_.slots);
  Round& round = desk_of(intent).round;
  round.add(record);
  if (!round.run(intent)) return refuse(EIO);
  return {};
}

Result<> Persister::persist(std::span<const Ticket> tickets) {
  if (!std::ranges::all_of(tickets, [&](Ticket ticket) { return is_durable(ticket); })) {
    Batch batch(*this);
    for (const Ticket ticket : tickets) PMFUSE_TRY(batch.include(ticket));
    PMFUSE_TRY(batch.finish());
  }
  // A failed round leaves its claims behind, which the slot's next user would take for its own.
  if (side_.medium.has_failed()) return refuse(EIO);
  return {};
}

Result<> Persister::drain() {
  // A direct coffer queues nothing, and its slots are not for a thread without a seat.
  if (side_.is_shared) return side_.medium.has_failed() ? refuse(EIO) : Result<>();
  return drain_queues(0, 1);
}

Result<> Persister::drain_queues(unsigned first, unsigned stride) {
  absl::InlinedVector<Backlog::Span, 8> spans;
  Batch batch(*this);
  for (unsigned queue = first; queue < backlog_.queue_count(); queue += stride) {
    const Backlog::Span& span = spans.emplace_back(backlog_.outstanding(queue));
    for (std::uint64_t sequence = span.begin; sequence < span.end; ++sequence) {
      if (sequence + 2 < span.end) backlog_.prefetch(Backlog::ticket(queue, sequence + 2));
      PMFUSE_TRY(batch.include(Backlog::ticket(queue, sequence)));
    }
  }
  PMFUSE_TRY(batch.finish());
  if (side_.medium.has_failed()) return refuse(EIO);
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

Result<> Persister::await_drain() {
  if (workers_.empty()) return drain();
  const std::vector<Ticket> tickets = pending();
  if (tickets.empty()) return {};
  for (const std::unique_ptr<Worker>& worker : workers_) worker->hurry();
  for (const Ticket ticket : tickets) PMFUSE_TRY(await(ticket));
  return {};
}

Result<> Persister::await(Ticket ticket) {
  progress_.wait_until([&] { return is_durable(ticket) || side_.medium.has_failed(); });
  if (!is_durable(ticket)) return refuse(EIO);
  return {};
}

std::vector<Ticket> Persister::pending() const {
  std::vector<Ticket> tickets;
  for (unsigned queue = 0; queue < backlog_.queue_count(); ++queue) {
    const Backlog::Span span = backlog_.outstanding(queue);
    for (std::uint64_t sequence = span.begin; sequence < span.end; ++sequence) {
      if (const Ticket ticket = Backlog::ticket(queue, sequence); !is_durable(ticket))
        tickets.push_back(ticket);
    }
  }
  return tickets;
}

Persister::Counts Persister::counts() const {
  const std::uint64_t persisted = backlog_persisted_;
  const std::uint64_t pushed = backlog_.pushed_count();
  Counts counts{pushed - std::min(pushed, persisted), backlog_.capacity(), backlog_waits_};
  for (const std::atomic<Desk*>& slot : desks_) {
    const Desk* const desk = slot;
    if (desk == nullptr) continue;
    counts.persisted_records += desk->round.record_count();
    counts.rounds += desk->round.run_count();
    counts.rounds_with_intent += desk->round.intent_count();
  }
  return counts;
}

}  // namespace pmfuse
