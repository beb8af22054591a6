#include "explain/runner.h"

#include <cstring>

#include "crashcheck/inspect.h"
#include "format/superblock.h"
#include "persist/persister.h"

namespace pmfuse::explain {
namespace {

tl::unexpected<Problem> refusal(int error) {
  const char* const hint = error == ENOENT ? "; make it, or its directory, first" : "";
  return problem(error, std::string(strerrordesc_np(error)) + hint);
}

}  // namespace

Outcome<std::unique_ptr<Runner>> Runner::start() {
  auto runner = std::make_unique<Runner>();
  PMFUSE_TRY(runner->mount());
  return runner;
}

Outcome<> Runner::mount() {
  trace_.record(medium_);
  PMFUSE_TRY(format_pool(medium_, {.seed = 1}));
  const crashcheck::Tree empty = PMFUSE_TRY(crashcheck::observe_read_only(medium_));
  model_.emplace(empty);
  history_.emplace(empty, 0, 0);
  crashcheck::set_clock(0);
  engine_ = PMFUSE_TRY(crashcheck::mount(medium_, {.backlog_records = 256, .cpus = 1}));
  caller_.emplace(*engine_);
  return {};
}

Outcome<Turnover> Runner::run(const crashcheck::Action& action, std::size_t step) {
  // Each step is a thread of its own, so that no fence makes up for an earlier step's.
  medium_.act_as(static_cast<unsigned>(1000 + step));
  crashcheck::set_clock(static_cast<std::int64_t>(step));
  if (action.is_operation()) {
    PMFUSE_TRY(operate(action, step));
  } else if (const Result<> persisted = persist(action, step); !persisted) {
    return refusal(persisted.error());
  }
  caller_->forget_all();
  return follow_records();
}

Outcome<> Runner::operate(const crashcheck::Action& action, std::size_t step) {
  const Result<crashcheck::Facts> facts = caller_->call(action, serial_of(step));
  if (!facts) return refusal(facts.error());
  const std::optional<crashcheck::Change> change = model_->apply(action, *facts);
  if (!change) return problem(EINVAL, "this needs a file or a directory, not a symlink");
  for (const Stat& held : caller_->held()) {
    if (const Result<Stat> now = engine_->get_attributes(held.ino))
      model_->report(now->generation, crashcheck::reported_in(*now));
  }
  history_->add(step, to_string(action), *change, model_->tree());
  return {};
}

Result<> Runner::persist(const crashcheck::Action& action, std::size_t step) {
  if (action.verb != crashcheck::Verb::kFsync) {
    history_->promise_all(step);
    return engine_->persister().drain();
  }
  const Stat file = PMFUSE_TRY(caller_->find(action.path));
  history_->promise_fsync(step, file.generation, model_->tree());
  return engine_->fsync(file.ino);
}

Turnover Runner::follow_records() {
  const Persister& persister = engine_->persister();
  Turnover turnover;
  std::erase_if(pending_, [&](const QueuedRecord& queued) {
    if (persister.is_durable(queued.ticket)) turnover.persisted.push_back(queued);
    return persister.is_durable(queued.ticket);
  });
  for (const Ticket ticket : persister.pending()) {
    if (std::ranges::find(pending_, ticket, &QueuedRecord::ticket) != pending_.end()) continue;
    QueuedRecord queued{++record_count_, persister.backlog().record(ticket), {}, ticket};
    const Predecessors predecessors = *persister.backlog().predecessors(ticket);
    for (const QueuedRecord& earlier : pending_) {
      if (std::ranges::find(predecessors, earlier.ticket) != predecessors.end())
        queued.follows.push_back(earlier.number);
    }
    pending_.push_back(queued);
    turnover.queued.push_back(queued);
  }
  return turnover;
}

}  // namespace pmfuse::explain
