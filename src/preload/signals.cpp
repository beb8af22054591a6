// Keeping the program's signal handlers out of direct calls.
//
// Once a coffer is attached, the kernel knows only one handler, `relay`. In the program it calls
// the program's handler. Inside the library it blocks the signal and sends it again, so that the
// kernel delivers it, with its stack, mask and details, when the thread leaves and unblocks it.

#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "preload/inside.h"
#include "preload/interpose.h"

namespace pmfuse::preload {
namespace {

using Handler = void (*)(int, siginfo_t*, void*);

// Returning from these would only raise them again.
constexpr std::array kFaults{SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGABRT};

constinit std::atomic<bool> is_deferring{false};
constinit std::array<std::atomic<Handler>, NSIG> program_handlers{};
constinit std::array<std::atomic<bool>, NSIG> wants_details{};  // SA_SIGINFO

bool can_defer(int signal) {
  return signal > 0 && signal < NSIG && std::ranges::find(kFaults, signal) == kFaults.end();
}

template <class Visit>
void take_deferred_signals(const Visit& visit) {
  const std::uint64_t signals = this_thread.deferred_signals;
  this_thread.deferred_signals = 0;
  for (int signal = 1; signal < NSIG; ++signal) {
    if ((signals >> (signal - 1) & 1) != 0) visit(signal);
  }
}

void relay(int signal, siginfo_t* details, void* context);

void defer(int signal, siginfo_t* details, sigset_t& mask_on_return) {
  const int saved_errno = errno;
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  ::pthread_sigmask(SIG_BLOCK, &only, nullptr);  // In case of SA_NODEFER.
  sigaddset(&mask_on_return, signal);
  __atomic_fetch_or(&this_thread.deferred_signals, 1ULL << (signal - 1), __ATOMIC_RELAXED);

  struct sigaction action {};
  ::sigaction(signal, nullptr, &action);
  if ((action.sa_flags & SA_RESETHAND) != 0 && action.sa_handler == SIG_DFL) {
    action.sa_sigaction = relay;  // The one delivery that it allows is still to come.
    ::sigaction(signal, &action, nullptr);
  }
  ::syscall(SYS_rt_tgsigqueueinfo, ::getpid(), ::gettid(), signal, details);
  errno = saved_errno;
}

void relay(int signal, siginfo_t* details, void* context) {
  sigset_t& mask_on_return = static_cast<ucontext_t*>(context)->uc_sigmask;
  if (this_thread.whereabouts == Whereabouts::kLibrary) {
    return defer(signal, details, mask_on_return);
  }
  // The thread may have been caught between leaving and unblocking.
  take_deferred_signals([&](int deferred) { sigdelset(&mask_on_return, deferred); });
  program_handlers[signal].load()(signal, details, context);
}

// Puts `relay` in the place of the action's handler, if it has one.
bool interpose_relay(int signal, struct sigaction& action) {
  if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) return false;
  if (action.sa_sigaction == relay) return false;
  program_handlers[signal] = action.sa_sigaction;
  wants_details[signal] = (action.sa_flags & SA_SIGINFO) != 0;
  action.sa_sigaction = relay;
  action.sa_flags |= SA_SIGINFO;
  return true;
}

void relay_installed_handler(int signal) {
  struct sigaction action {};
  if (can_defer(signal) && ::sigaction(signal, nullptr, &action) == 0 &&
      interpose_relay(signal, action)) {
    ::sigaction(signal, &action, nullptr);
  }
}

// For a handler that libc has installed without our knowledge, or just as deferring began.
void catch_up_with(int signal) {
  if (!is_deferring || !is_in_program()) return;
  const Undisturbed undisturbed;
  relay_installed_handler(signal);
}

sighandler_t install_through(sighandler_t (*install)(int, sighandler_t), int signal,
                             sighandler_t handler) {
  if (!can_defer(signal)) return install(signal, handler);
  void* const relayed = reinterpret_cast<void*>(program_handlers[signal].load());
  const sighandler_t before = install(signal, handler);
  catch_up_with(signal);
  const bool was_relay = reinterpret_cast<void*>(before) == reinterpret_cast<void*>(relay);
  return was_relay ? reinterpret_cast<sighandler_t>(relayed) : before;
}

}  // namespace

void start_deferring_signals() {
  if (is_deferring.exchange(true)) return;
  for (int signal = 1; signal < NSIG; ++signal) relay_installed_handler(signal);
}

void deliver_deferred_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  take_deferred_signals([&](int signal) { sigaddset(&signals, signal); });
  ::pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
}

SignalsBlocked::SignalsBlocked() {
  sigset_t signals;
  sigfillset(&signals);
  for (const int fault : kFaults) sigdelset(&signals, fault);
  ::pthread_sigmask(SIG_BLOCK, &signals, &before_);
}

SignalsBlocked::~SignalsBlocked() noexcept(false) {
  ::pthread_sigmask(SIG_SETMASK, &before_, nullptr);
}

PMFUSE_INTERPOSE(int, sigaction,
                 (int signal, const struct sigaction* action, struct sigaction* before)) {
  if (!is_in_program() || !can_defer(signal)) return PMFUSE_NEXT(sigaction)(signal, action, before);
  if (!is_deferring) {
    const int result = PMFUSE_NEXT(sigaction)(signal, action, before);
    catch_up_with(signal);
    return result;
  }
  const Handler relayed = program_handlers[signal];
  const bool wanted_details = wants_details[signal];
  struct sigaction changed {};
  if (action != nullptr) {
    changed = *action;
    interpose_relay(signal, changed);
  }
  const int result = PMFUSE_NEXT(sigaction)(signal, action != nullptr ? &changed : nullptr, before);
  if (result == 0 && before != nullptr && before->sa_sigaction == relay) {
    before->sa_sigaction = relayed;
    if (!wanted_details) before->sa_flags &= ~SA_SIGINFO;
  }
  return result;
}
PMFUSE_ALIAS(__sigaction, sigaction);

#define PMFUSE_INSTALLS_HANDLER(name)                                        \
  PMFUSE_INTERPOSE(sighandler_t, name, (int signal, sighandler_t handler)) { \
    return install_through(PMFUSE_NEXT(name), signal, handler);              \
  }
PMFUSE_INSTALLS_HANDLER(signal)
PMFUSE_INSTALLS_HANDLER(sysv_signal)
PMFUSE_INSTALLS_HANDLER(sigset)
PMFUSE_ALIAS(bsd_signal, signal);
PMFUSE_ALIAS(ssignal, signal);
PMFUSE_ALIAS(__sysv_signal, sysv_signal);

}  // namespace pmfuse::preload
