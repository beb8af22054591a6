#include "verify/explain/runner.h"

#include "core/persist/persister.h"
#include "format/superblock.h"
#include "verify/crashcheck/inspect.h"

namespace pmfuse::explain {

Outcome<std::unique_ptr<Runner>> Runner::start(const MountOptions& options) {
  auto runner = std::make_unique<Runner>();
  runner->options_.mount = options;
  PMFUSE_TRY(runner->mount());
  return runner;
}

Outcome<> Runner::mount() {
  trace_.record(medium_);
  // Checksums would add steps that are no part of the lesson.
  PMFUSE_TRY(format_pool(medium_, {.seed = 1, .checksums = false}));
  const crashcheck::Tree empty = PMFUSE_TRY(crashcheck::observe_read_only(medium_));
  history_.emplace(empty, 0, 0);
  crashcheck::set_clock(0);
  daemon_.engine = PMFUSE_TRY(crashcheck::mount(medium_, options_.mount));
  driver_.emplace(*history_, medium_, daemon_, empty, options_);
  return {};
}

Outcome<BacklogChange> Runner::run(const crashcheck::Action& action, std::size_t step) {
  // Each step is a thread of its own, so that no fence makes up for an earlier step's.
  medium_.act_as(static_cast<unsigned>(1000 + step));
  PMFUSE_TRY(driver_->act(action, step, serial_of(step)));
  return follow_records();
}

BacklogChange Runner::follow_records() {
  const Persister& persister = daemon_.engine->persister();
  BacklogChange backlog;
  std::erase_if(pending_, [&](const QueuedRecord& queued) {
    if (persister.is_durable(queued.id)) backlog.persisted.push_back(queued);
    return persister.is_durable(queued.id);
  });
  for (const RecordId id : persister.pending()) {
    if (std::ranges::find(pending_, id, &QueuedRecord::id) != pending_.end()) continue;
    QueuedRecord queued{++record_count_, persister.backlog().record(id), {}, id};
    const Predecessors predecessors = *persister.backlog().predecessors(id);
    for (const QueuedRecord& earlier : pending_) {
      if (std::ranges::find(predecessors, earlier.id) != predecessors.end())
        queued.follows.push_back(earlier.number);
    }
    pending_.push_back(queued);
    backlog.queued.push_back(queued);
  }
  return backlog;
}

}  // namespace pmfuse::explain
