// A thread for each piece of work that its caller must be able to walk away from, since it may be
// slow, or may turn out to wait for that very caller.
#pragma once

#include <functional>
#include <future>
#include <list>
#include <mutex>

namespace pmfuse {

class HelperThreads {
 public:
  // The future is not valid() if no thread could be had, or after stop().
  std::shared_future<void> start(std::function<void()> work);
  // Waits for all the work.
  void stop();

 private:
  std::mutex mutex_;
  std::list<std::shared_future<void>> running_;  // The last copy of each waits for its thread.
  bool is_stopped_ = false;
};

// True if the work has ended, or does within that time.
inline bool ends_within(const std::shared_future<void>& work, std::chrono::microseconds time) {
  return work.wait_for(time) == std::future_status::ready;
}

}  // namespace pmfuse
