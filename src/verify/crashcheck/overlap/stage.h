// What the threads of one run share: the medium, the daemon, the scheduler and the record of what
// happened. Every event on the medium, and every wait for a lock, is a point at which the thread
// may lose its turn or, if it is a client's, be killed.
#pragma once

#include <set>

#include "verify/crashcheck/observe.h"
#include "verify/crashcheck/overlap/orders.h"
#include "verify/crashcheck/overlap/overlap.h"
#include "verify/crashcheck/overlap/scheduler.h"
#include "verify/crashcheck/overlap/traced_medium.h"

namespace pmfuse::crashcheck {

struct Recording {
  Trace trace;
  CallLog calls;
  // The simulated threads that switched the coffer's mode.
  std::set<unsigned> sharers;
  std::set<unsigned> unsharers;
};

class Stage {
 public:
  // While it lives, the calling thread's events are those of a new simulated thread, so that one
  // call's fence cannot stand in for another's. If `kill` is given, it may be called at any point.
  // The thread then finishes its work alone, and its stores are undone (see direct_client.h).
  class Role {
   public:
    explicit Role(Stage& stage, std::function<void()> kill = {});
    ~Role();
    Role(const Role&) = delete;
    Role& operator=(const Role&) = delete;

    unsigned thread() const { return thread_; }

   private:
    friend class Stage;
    void reach_point(bool must_wait);

    Stage& stage_;
    Role* const outer_;
    const unsigned thread_;
    const std::function<void()> kill_;
    std::optional<Undo> after_death_;
  };

  Stage(SimulatedMedium& pool, const OverlapOptions& own_options, Recording& own_recording,
        OverlapCounts& own_counts);

  LoggedCall& begin_call(LoggedCall call);
  void end_call(LoggedCall& call);
  // Every call that has ended must be durable from now on.
  void promise_ended_calls();
  // Keeps the first violation.
  void note(Outcome<> result);
  // Lets the others run, for up to that many turns.
  void idle(std::uint64_t turns_max);

  const OverlapOptions& options;
  Recording& recording;
  OverlapCounts& counts;
  Rng rng;
  Scheduler scheduler;
  TracedMedium medium;
  MountOptions mount_options;
  Mount daemon;
  bool is_surely_shared = false;
  Outcome<> outcome;

 private:
  void record(MediumEvent event);

  unsigned threads_ = 0;
  std::size_t clock_ = 0;
};

}  // namespace pmfuse::crashcheck
