#include "verify/crashcheck/overlap/scheduler.h"

#include <numeric>
#include <thread>

#include "base/check.h"

namespace pmfuse::crashcheck {
namespace {

// A sound run needs a few thousand.
constexpr std::uint64_t kSwitchesBeforeDeadlock = 500'000;

}  // namespace

void Scheduler::run(const std::vector<std::function<void()>>& tasks) {
  wake_.resize(tasks.size());
  waiting_.resize(tasks.size());
  std::iota(waiting_.begin(), waiting_.end(), 0);
  pass_turn();
  std::vector<std::jthread> threads;
  threads.reserve(tasks.size());
  for (std::size_t task = 0; task < tasks.size(); ++task) {
    threads.emplace_back([this, &tasks, task] {
      std::unique_lock lock(mutex_);
      wake_[task].wait(lock, [&] { return running_ == task; });
      lock.unlock();
      tasks[task]();
      lock.lock();
      if (!waiting_.empty()) pass_turn();
    });
  }
}

void Scheduler::maybe_switch() {
  if (rng_.one_in(switch_one_in_)) switch_now();
}

void Scheduler::switch_now() {
  PMFUSE_CHECK(++switches_ < kSwitchesBeforeDeadlock);
  std::unique_lock lock(mutex_);
  if (waiting_.empty()) return;
  const std::size_t task = running_;
  pass_turn();
  waiting_.push_back(task);
  wake_[task].wait(lock, [&] { return running_ == task; });
}

void Scheduler::pass_turn() {
  std::swap(waiting_[rng_.below(waiting_.size())], waiting_.back());
  running_ = waiting_.back();
  waiting_.pop_back();
  wake_[running_].notify_one();
}

}  // namespace pmfuse::crashcheck
