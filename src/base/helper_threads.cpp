#include "base/helper_threads.h"

#include <utility>

#include "base/pause.h"

namespace pmfuse {

std::shared_future<void> HelperThreads::start(std::function<void()> work) {
  const std::scoped_lock lock(mutex_);
  if (is_stopped_) return {};
  running_.remove_if([](const std::shared_future<void>& one) { return ends_within(one, {}); });
  try {
    std::list<std::shared_future<void>> started(1);  // Nothing may throw once the thread runs.
    auto run = [work = std::move(work), active = ActiveWork(ActiveWork::Continuing())]() mutable {
      const ActiveWork until_done = std::move(active);  // The future keeps the lambda for longer.
      work();
    };
    started.front() = std::async(std::launch::async, std::move(run));
    running_.splice(running_.end(), started);
    return running_.back();
  } catch (const std::exception&) {
    return {};
  }
}

void HelperThreads::stop() {
  std::unique_lock lock(mutex_);
  is_stopped_ = true;
  const auto running = std::exchange(running_, {});
  lock.unlock();
  for (const std::shared_future<void>& work : running) work.wait();
}

}  // namespace pmfuse
