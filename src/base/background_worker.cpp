#include "base/background_worker.h"

#include <algorithm>
#include <utility>

#include "base/cpu.h"

namespace pmfuse {

BackgroundWorker::BackgroundWorker(std::chrono::milliseconds interval, std::function<bool()> pass,
                                   const char* name)
    : interval_(interval), pass_(std::move(pass)), thread_([this, name] { run(name); }) {}

void BackgroundWorker::stop() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void BackgroundWorker::alert() { start_by(Clock::now() + interval_); }

void BackgroundWorker::hurry() { start_by(Clock::now()); }

std::chrono::milliseconds BackgroundWorker::lateness() {
  const std::scoped_lock lock(mutex_);
  const Clock::time_point now = Clock::now();
  return std::chrono::duration_cast<std::chrono::milliseconds>(
      now - std::min({now, due_, running_was_due_}));
}

void BackgroundWorker::start_by(Clock::time_point time) {
  {
    const std::scoped_lock lock(mutex_);
    if (time >= due_) return;
    due_ = time;
  }
  changed_.notify_one();
}

void BackgroundWorker::run(const char* name) {
  become_background_thread(name);
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    const Clock::time_point now = Clock::now();
    if (due_ == Clock::time_point::max()) {
      changed_.wait(lock);
    } else if (now < due_) {
      changed_.wait_until(lock, Clock::time_point(due_));
    } else {
      running_was_due_ = std::exchange(due_, Clock::time_point::max());
      lock.unlock();
      const bool more = pass_();
      lock.lock();
      running_was_due_ = Clock::time_point::max();
      // What arrived during the pass may have done so at its very start.
      if (more) due_ = std::min(due_, now + interval_);
    }
  }
}

}  // namespace pmfuse
