// The timing of a persister thread, or of the cleaner's. It sleeps until there is work, lets a
// batch gather for the interval or until it is hurried, and makes a pass. With nothing to do it
// uses no CPU.
#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

namespace pmfuse {

class Worker {
 public:
  // `pass` returns true if more work arrived while it ran.
  Worker(std::chrono::milliseconds interval, std::function<bool()> pass,
         const char* name = "pmfuse-persist");
  // Waits for the current pass, and starts no other.
  ~Worker();

  void alert();
  void hurry();

 private:
  using Clock = std::chrono::steady_clock;

  void start_by(Clock::time_point time);
  void run(const char* name);

  const std::chrono::milliseconds interval_;
  const std::function<bool()> pass_;

  std::mutex mutex_;
  std::condition_variable changed_;
  Clock::time_point due_ = Clock::time_point::max();  // When the next pass starts.
  bool stopping_ = false;

  std::thread thread_;
};

}  // namespace pmfuse
