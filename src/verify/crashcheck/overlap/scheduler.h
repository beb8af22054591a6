// Runs several threads, but only one at a time. A seed decides each change of thread, so the same
// seed gives the same run. The turn passes under a mutex, so the threads may share plain data.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <vector>

#include "verify/crashcheck/rng.h"

namespace pmfuse::crashcheck {

class Scheduler {
 public:
  // Some faults need frequent changes of thread, and others need one thread to get far ahead. So
  // the seed also decides how long a turn tends to be.
  explicit Scheduler(std::uint64_t seed) : rng_(seed), switch_one_in_(1ULL << rng_.below(5)) {}

  // Gives each task a thread, and returns when all have ended.
  void run(const std::vector<std::function<void()>>& tasks);

  // Outside run() these two do nothing.
  void maybe_switch();
  // For a thread that cannot go on. Aborts the process if the threads seem to wait for ever, since
  // there is no way to unwind them.
  void switch_now();

 private:
  void pass_turn();

  Rng rng_;
  const std::uint64_t switch_one_in_;
  std::uint64_t switches_ = 0;

  std::mutex mutex_;
  std::deque<std::condition_variable> wake_;  // By task.
  std::vector<std::size_t> waiting_;          // The tasks that want a turn.
  std::size_t running_ = 0;
};

}  // namespace pmfuse::crashcheck
