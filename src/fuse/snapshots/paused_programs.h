// Keeps processes from running for a moment, as a debugger does.
//
// Unlike SIGSTOP this is invisible to their parents, and nobody has to undo it. The tracer is a
// thread of its own, and however that thread ends, the kernel lets them all go on.
#pragma once

#include <sys/types.h>

#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <thread>

namespace pmfuse {

class PausedPrograms {
 public:
  // `caller` is a thread that waits for the daemon meanwhile, and is left alone.
  explicit PausedPrograms(pid_t caller = 0) : caller_(caller) {}
  ~PausedPrograms();
  PausedPrograms(const PausedPrograms&) = delete;
  PausedPrograms& operator=(const PausedPrograms&) = delete;

  // Each thread of these stops when it is next outside the kernel. False if none of them is new.
  bool pause(const std::set<pid_t>& processes);
  // Gives those threads a while to end the system calls that they are in.
  void await_stops();
  // Lets one of them go on, until it next makes a system call or gets a signal.
  void run_until_call(pid_t thread);
  bool has_stopped(pid_t thread) const;
  // All that have been told to stop.
  const std::set<pid_t>& threads() const { return threads_; }
  // The processes that could not be paused, each with an errno.
  const std::map<pid_t, int>& refusals() const { return refusals_; }

 private:
  void run_as_tracer(std::function<void()> job);
  void serve_jobs();
  void pause_threads_of(pid_t process);
  static void await_states(const std::set<pid_t>& threads, std::string_view states);

  const pid_t caller_;
  std::set<pid_t> threads_;
  std::map<pid_t, int> refusals_;

  std::mutex mutex_;  // Guards the next two, and `threads_` during a job.
  std::function<void()> job_;
  bool is_ending_ = false;
  std::condition_variable changed_;
  std::thread tracer_;
};

}  // namespace pmfuse
