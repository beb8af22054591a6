// Keeps Ctrl-Z from stopping a client in the middle of a call, where it holds locks that other
// processes need. SIGTTIN and SIGTTOU are treated alike; SIGSTOP cannot be.
//
// A stop takes every thread at once, so blocking the signal in the calling thread would not do, and
// would cost each call two system calls. Instead a handler marks the stop as pending. New calls
// wait while it is, and whichever thread finds that no call is left raises the signal again.
#pragma once

#include <array>
#include <atomic>
#include <csignal>

namespace pmfuse::job_control {

inline constexpr std::array kStopSignals{SIGTSTP, SIGTTIN, SIGTTOU};

// Call before this process first locks a pool as a client.
void watch_calls();
// In the child of a fork, which has no call running.
void forget_all();

// Holds back a stop for as long as it lives. If one is pending, it first waits until the process
// has stopped and has been continued.
class RunningCall {
 public:
  RunningCall();
  ~RunningCall();
  RunningCall(const RunningCall&) = delete;
  RunningCall& operator=(const RunningCall&) = delete;

 private:
  std::atomic<int>& count_;
};

// Installs a handler for each stop signal that is not ignored. What the program had there, a
// handler or the default action, then happens between calls.
void catch_stop_signals();
// That handler. One who installs it in another way gets the default action.
void request_stop(int signal, siginfo_t* details, void* context);

}  // namespace pmfuse::job_control
