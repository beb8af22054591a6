// A thread for background work, such as a persister or the cleaner. The thread sleeps until there
// is work, lets a batch gather for the interval or until it is hurried, and makes a pass. With
// nothing to do it uses no CPU.
#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <span>
#include <thread>

namespace pmfuse {

class BackgroundWorker {
 public:
  // `pass` returns true if more work arrived while it ran. With `rest`, the thread starts only when
  // there is work, and after two seconds with none calls `rest` and ends. If it cannot be started,
  // whoever brings the work makes the pass. The thread, and no other, is pinned to `cpus`, which
  // must outlive the worker.
  BackgroundWorker(std::chrono::milliseconds interval, std::function<bool()> pass, const char* name,
                   std::function<void()> rest = {}, std::span<const unsigned> cpus = {});
  ~BackgroundWorker() { stop(); }

  // Waits for the current pass, and starts no other.
  void stop();
  void alert();
  void hurry();
  // How long ago the oldest pass that has not ended was due. 0 if none is due.
  std::chrono::milliseconds lateness();

 private:
  using Clock = std::chrono::steady_clock;

  void start_by(Clock::time_point time);
  bool start_thread();
  void run();

  const std::chrono::milliseconds interval_;
  const std::function<bool()> pass_;
  const std::function<void()> rest_;
  const char* const name_;
  const std::span<const unsigned> cpus_;

  std::mutex mutex_;
  std::condition_variable changed_;
  Clock::time_point due_ = Clock::time_point::max();  // When the next pass starts.
  Clock::time_point running_was_due_ = Clock::time_point::max();
  bool stopping_ = false;
  bool is_resting_;  // There is no thread, or it is about to end.
  std::thread thread_;
};

}  // namespace pmfuse
