// Being inside the library.
//
// To a program a system call is one step: no signal handler runs in its middle, no thread is
// cancelled there, and errno changes only on failure. A direct call holds locks that other
// processes wait for, so it must be the same. While a thread is inside, its calls to libc pass
// straight through the stand-ins, which is what keeps the library from serving itself.
#pragma once

#include <pthread.h>
#include <sys/single_threaded.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdint>

namespace pmfuse::preload {

enum class Whereabouts : std::uint8_t {
  kProgram,
  kLibrary,
  kVforkChild,  // It shares our memory but not our descriptors, so it must not be served.
};

struct ThreadState {
  volatile Whereabouts whereabouts = Whereabouts::kProgram;
  volatile std::uint64_t deferred_signals = 0;  // Blocked and pending; bit 0 is signal 1.
};
[[gnu::tls_model("initial-exec")]] inline constinit thread_local ThreadState this_thread;

inline bool is_in_program() { return this_thread.whereabouts == Whereabouts::kProgram; }

// From now on a signal that arrives inside waits until the thread leaves. That costs a call
// nothing, where blocking signals would cost two system calls. See signals.cpp.
void start_deferring_signals();
void deliver_deferred_signals();

// Only for a thread that is in the program. It must outlive every lock that the call takes.
class Inside {
 public:
  Inside() : saved_errno_(errno), may_be_cancelled_(__libc_single_threaded == 0) {
    this_thread.whereabouts = Whereabouts::kLibrary;
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (may_be_cancelled_) ::pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state_);
  }
  // A handler runs from here, and may unwind the thread.
  ~Inside() noexcept(false) {
    errno = saved_errno_;
    if (may_be_cancelled_) ::pthread_setcancelstate(cancel_state_, nullptr);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    this_thread.whereabouts = Whereabouts::kProgram;
    if (this_thread.deferred_signals != 0) deliver_deferred_signals();
  }
  Inside(const Inside&) = delete;
  Inside& operator=(const Inside&) = delete;

 private:
  const int saved_errno_;
  const bool may_be_cancelled_;
  int cancel_state_ = 0;
};

// Blocks every signal that is not a fault.
class SignalsBlocked {
 public:
  SignalsBlocked();
  ~SignalsBlocked() noexcept(false);
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;

 private:
  sigset_t before_;
};

// For rare work, which may come before signals are deferred.
struct Undisturbed {
  SignalsBlocked blocked;
  Inside inside;
};

}  // namespace pmfuse::preload
