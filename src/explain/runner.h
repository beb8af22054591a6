// Runs statements on a new pool, one at a time and with no threads. The crash checker's oracle
// follows along, so that each crash image can be held to the contract.
#pragma once

#include "crashcheck/caller.h"
#include "crashcheck/observe.h"
#include "media/simulated/cache_model.h"
#include "persist/record.h"

namespace pmfuse::explain {

// With one extent for files, no story has to stop for the claiming of another.
inline constexpr std::uint64_t kPoolBytes = kPoolBytesMin;
inline constexpr CofferId kCoffer = root_coffer_of(kPoolBytes);

// What chooses the data of a step. It is even, so that the Caller lets go of a file before it
// loses its last name, and one record tells all of an unlink.
constexpr std::uint64_t serial_of(std::size_t step) { return 2 * step; }

struct QueuedRecord {
  int number;  // From 1.
  Record record;
  std::vector<int> follows;  // Its predecessors that were still pending.
  Ticket ticket;
};

// What a step did to the backlog.
struct Turnover {
  std::vector<QueuedRecord> queued;
  std::vector<QueuedRecord> persisted;
};

class Runner {
 public:
  // Formats and mounts. All of that is in the trace.
  static Outcome<std::unique_ptr<Runner>> start();

  // Steps count from 1, and are the moments of the history.
  Outcome<Turnover> run(const crashcheck::Action& action, std::size_t step);

  const Medium& medium() const { return medium_; }
  const Trace& trace() const { return trace_; }
  const crashcheck::History& history() const { return *history_; }
  const crashcheck::Tree& latest_tree() const { return model_->tree(); }

 private:
  Outcome<> mount();
  Outcome<> operate(const crashcheck::Action& action, std::size_t step);
  Result<> persist(const crashcheck::Action& action, std::size_t step);
  Turnover follow_records();

  Trace trace_;
  RewindableMedium medium_{kPoolBytes, crashcheck::kMarker};
  crashcheck::Mount engine_;
  std::optional<crashcheck::Caller> caller_;
  std::optional<crashcheck::Model> model_;
  std::optional<crashcheck::History> history_;
  std::vector<QueuedRecord> pending_;
  int record_count_ = 0;
};

}  // namespace pmfuse::explain
