#include "base/background_worker.h"

#include <algorithm>
#include <utility>

#include "base/affinity.h"
#include "base/cpu.h"

namespace pmfuse {

BackgroundWorker::BackgroundWorker(std::chrono::milliseconds interval, std::function<bool()> pass,
                                   const char* name, std::function<void()> rest,
                                   std::span<const unsigned> cpus)
    : interval_(interval),
      pass_(std::move(pass)),
      rest_(std::move(rest)),
      name_(name),
      cpus_(cpus),
      is_resting_(rest_) {
  if (!is_resting_) thread_ = std::thread([this] { run(); });
}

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
  std::unique_lock lock(mutex_);
  if (time >= due_) return;
  while (!stopping_ && is_resting_ && !start_thread()) {
    lock.unlock();
    if (!pass_()) return;
    lock.lock();
  }
  due_ = std::min(due_, time);
  lock.unlock();
  changed_.notify_one();
}

bool BackgroundWorker::start_thread() {
  if (thread_.joinable()) thread_.join();
  try {
    thread_ = std::thread([this] { run(); });
  } catch (const std::exception&) {
    return false;
  }
  is_resting_ = false;
  return true;
}

void BackgroundWorker::run() {
  constexpr std::chrono::seconds kIdleMax{2};
  become_background_thread(name_);
  pin_thread(cpus_);
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    const Clock::time_point now = Clock::now();
    const auto is_needed = [&] { return stopping_ || due_ != Clock::time_point::max(); };
    if (!is_needed() && !rest_) {
      changed_.wait(lock);
    } else if (!is_needed()) {
      if (changed_.wait_for(lock, kIdleMax, is_needed)) continue;
      lock.unlock();
      rest_();
      lock.lock();
      is_resting_ = !is_needed();
      if (is_resting_) return;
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
