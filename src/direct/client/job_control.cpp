#include "direct/client/job_control.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <mutex>
#include <utility>

#include "base/cpu.h"
#include "base/locks.h"
#include "media/device/call_counts.h"

namespace pmfuse::job_control {
namespace {

constexpr unsigned kSignalMask = 0xff;
// How long a handler waits for the stop, in milliseconds. It must not wait for good, since its
// thread may be in a call, or hold a lock that a call needs. A program that has raised the signal
// itself expects to have been stopped on return, so it is given longer.
constexpr int kNapsInHandler = 1;
constexpr int kNapsAfterRaise = 200;

// 0 for none. Otherwise a serial number, and in the low byte the signal, or 0 after a SIGCONT.
constinit std::atomic<unsigned> pending_stop{0};

// The thread that is running the program's own handler, or 0. Such a handler often ends by stopping
// the process, so other threads start no call meanwhile. The handler may instead wait for one of
// them, or never return, so they wait only so long.
constinit std::atomic<pid_t> handling_thread{0};
constexpr int kNapsForHandler = 200;

// Held only with all signals blocked. It guards the two that follow.
constinit Lock stop_lock;
constinit bool watches_continue = false;
constinit struct sigaction displaced_continue {};

constinit std::array<struct sigaction, NSIG> displaced_actions{};  // At first, SIG_DFL.
constinit std::atomic<pid_t> attached_process{0};
constinit std::atomic<unsigned> last_serial{0};

class AllSignalsBlocked {
 public:
  AllSignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    ::pthread_sigmask(SIG_BLOCK, &all, &before_);
  }
  ~AllSignalsBlocked() { ::pthread_sigmask(SIG_SETMASK, &before_, nullptr); }
  AllSignalsBlocked(const AllSignalsBlocked&) = delete;
  AllSignalsBlocked& operator=(const AllSignalsBlocked&) = delete;

 private:
  sigset_t before_;
};

// Not nanosleep(3), in which the program could cancel the thread.
void nap() {
  constexpr timespec kNap{0, 1'000'000};
  ::syscall(SYS_nanosleep, &kNap, nullptr);
}

// Takes the displaced action, on a thread that has the signal blocked.
void deliver(int signal) {
  struct sigaction ours {};
  struct sigaction found {};
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  ::sigaction(signal, &displaced_actions[signal], &ours);
  std::ignore = ::raise(signal);
  ::pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
  ::pthread_sigmask(SIG_BLOCK, &only, nullptr);
  ::sigaction(signal, &ours, &found);
  // The program has chosen another action meanwhile.
  if (found.sa_handler != displaced_actions[signal].sa_handler)
    ::sigaction(signal, &found, nullptr);
}

bool is_stop_pending() { return pending_stop != 0; }

bool is_handler_on_other_thread() {
  const pid_t thread = handling_thread;
  return thread != 0 && thread != ::gettid();
}

// A call looks for a pending stop after it has counted itself in, and after it has counted itself
// out. So either the handler sees the call, or the call sees the stop.
bool is_any_call_running() { return CallCounts::own().is_any_running(); }

std::atomic<int>& count_of_this_cpu() {
  auto& counts = CallCounts::own().by_cpu;
  return counts[current_cpu() % counts.size()].value;
}

// As in the kernel, a SIGCONT cancels a stop that is still pending.
void watch_continue() {
  if (std::exchange(watches_continue, true)) return;
  struct sigaction action {};
  action.sa_handler = [](int /*signal*/) { pending_stop &= ~kSignalMask; };
  action.sa_flags = SA_RESTART | SA_ONSTACK;
  ::sigaction(SIGCONT, &action, &displaced_continue);
}

bool is_continue_blocked_and_pending() {
  sigset_t signals;
  return ::sigpending(&signals) == 0 && sigismember(&signals, SIGCONT) == 1;
}

// Ends the pending stop if it can: by stopping, or because it has been cancelled.
void try_to_stop() {
  const AllSignalsBlocked blocked;
  std::unique_lock lock(stop_lock, std::try_to_lock);
  unsigned request = pending_stop;
  if (!lock || request == 0) return;
  const auto signal = static_cast<int>(request & kSignalMask);
  if (signal != 0 && is_any_call_running()) return watch_continue();

  if (std::exchange(watches_continue, false)) ::sigaction(SIGCONT, &displaced_continue, nullptr);
  if (signal == 0) {
    ::kill(::getpid(), SIGCONT);  // For the program's own handler.
  } else if (!is_continue_blocked_and_pending()) {
    // The program's own handler may make calls, wait for a thread that does, or never return.
    if (displaced_actions[signal].sa_handler != SIG_DFL) {
      handling_thread = ::gettid();
      pending_stop.compare_exchange_strong(request, 0);
      lock.unlock();
      deliver(signal);
      handling_thread = 0;
      return;
    }
    deliver(signal);
  }
  pending_stop.compare_exchange_strong(request, 0);  // Unless there is a newer one.
}

// For a thread that is in no call. Returns once the process has stopped and has been continued.
void await_stop() {
  const int saved_errno = errno;
  for (try_to_stop(); is_stop_pending(); try_to_stop()) nap();
  for (int naps = 0; is_handler_on_other_thread(); ++naps) {
    if (naps >= kNapsForHandler) handling_thread = 0;
    nap();
  }
  errno = saved_errno;
}

}  // namespace

RunningCall::RunningCall() : count_(count_of_this_cpu()) {
  for (++count_; is_stop_pending() || is_handler_on_other_thread(); ++count_) {
    --count_;
    await_stop();
  }
}

RunningCall::~RunningCall() {
  --count_;
  if (is_stop_pending()) await_stop();
}

void watch_calls() {
  static constinit std::atomic<bool> watches_forks{false};
  if (!watches_forks.exchange(true)) ::pthread_atfork(nullptr, nullptr, forget_all);
  attached_process = ::getpid();
}

// Another thread of the parent may have been anywhere.
void forget_all() {
  std::construct_at(&stop_lock);
  CallCounts::start_afresh();
  pending_stop = 0;
  handling_thread = 0;
  if (std::exchange(watches_continue, false)) ::sigaction(SIGCONT, &displaced_continue, nullptr);
}

void catch_stop_signals() {
  for (const int signal : kStopSignals) {
    struct sigaction action {};
    ::sigaction(signal, nullptr, &action);
    if (action.sa_handler == SIG_IGN || action.sa_sigaction == request_stop) continue;
    displaced_actions[signal] = action;
    const int restart = action.sa_handler == SIG_DFL ? SA_RESTART : action.sa_flags & SA_RESTART;
    action.sa_sigaction = request_stop;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK | restart;
    sigfillset(&action.sa_mask);
    ::sigaction(signal, &action, nullptr);
  }
}

void request_stop(int signal, siginfo_t* details, void* /*context*/) {
  const int saved_errno = errno;
  // A child of vfork shares our memory, but makes no call.
  if (::getpid() != attached_process) {
    const AllSignalsBlocked blocked;
    deliver(signal);
  } else {
    pending_stop = (++last_serial | 1U << 23) << 8 | signal;
    const bool is_own =
        details != nullptr && details->si_code <= 0 && details->si_pid == ::getpid();
    try_to_stop();
    for (int naps = is_own ? kNapsAfterRaise : kNapsInHandler; naps > 0 && is_stop_pending();
         --naps) {
      nap();
      try_to_stop();
    }
  }
  errno = saved_errno;
}

}  // namespace pmfuse::job_control
