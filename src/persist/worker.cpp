#include "persist/worker.h"

#include "base/cpu.h"

namespace pmfuse {

Worker::Worker(std::chrono::milliseconds interval, std::function<bool()> pass, const char* name)
    : interval_(interval), pass_(std::move(pass)), thread_([this, name] { run(name); }) {}

Worker::~Worker() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  thread_.join();
}

void Worker::alert() { start_by(Clock::now() + interval_); }

void Worker::hurry() { start_by(Clock::now()); }

void Worker::start_by(Clock::time_point time) {
  {
    const std::scoped_lock lock(mutex_);
    if (time >= due_) return;
    due_ = time;
  }
  changed_.notify_one();
}

void Worker::run(const char* name) {
  become_background_thread(name);
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    const Clock::time_point now = Clock::now();
    if (due_ == Clock::time_point::max()) {
      changed_.wait(lock);
    } else if (now < due_) {
      changed_.wait_until(lock, Clock::time_point(due_));
    } else {
      due_ = Clock::time_point::max();
      lock.unlock();
      const bool more = pass_();
      lock.lock();
      // What arrived during the pass may have done so at its very start.
      if (more) due_ = std::min(due_, now + interval_);
    }
  }
}

}  // namespace pmfuse
