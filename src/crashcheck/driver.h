// Runs the actions of a script on the engine and on the model side by side. It fails where the two
// disagree, and writes down the history: what each action changed, and what has been promised.
#pragma once

#include "crashcheck/caller.h"
#include "crashcheck/direct_client.h"
#include "crashcheck/records.h"
#include "crashcheck/session.h"
#include "engine/reclaim.h"

namespace pmfuse::crashcheck {

class Driver {
 public:
  // If the daemon has a client, the operations are the client's, and the daemon reads the results.
  Driver(History& history, SimulatedMedium& medium, Daemon& daemon, const Tree& start,
         const SessionOptions& options)
      : history_(history),
        medium_(medium),
        engine_(*daemon.engine),
        client_(daemon.client.get()),
        options_(options),
        model_(start),
        caller_(client_ != nullptr ? client_->make_caller() : Caller(engine_)),
        records_(engine_) {}

  Outcome<> act(const Action& action, Moment now);
  // The client has been killed, and its locks are in the daemon's way.
  bool is_cut_off() const { return client_ != nullptr && client_->is_dead(); }

 private:
  Outcome<> operate(const Action& action, Moment now);
  std::optional<Change> rehearse(const Action& action) const;
  void promise_on_return(const Action& action, const Change& change, Moment now);
  Outcome<> take_reports(const Action& action, const Change& change, Moment now);
  Outcome<> check_refusal(const Action& action, int error);
  Outcome<> check_latest_content(const Stat& stat);
  Outcome<> schedule(const Action& action, Moment now);
  Outcome<bool> clean(const Action& action);
  Outcome<> persist(std::uint64_t operation);
  Outcome<> overlap(const Action& action);
  Outcome<> follow_records(const Action& action, Moment now);
  bool fsync_may_wait_for(const std::string& path, Ino coffer, Moment action) const;

  History& history_;
  SimulatedMedium& medium_;
  Engine& engine_;
  const DirectClient* const client_;
  const SessionOptions& options_;
  Model model_;
  Caller caller_;
  Records records_;
  std::optional<Reclaimer> reclaimer_;
  std::vector<Moment> operations_;
  bool pool_was_full_ = false;
};

}  // namespace pmfuse::crashcheck
