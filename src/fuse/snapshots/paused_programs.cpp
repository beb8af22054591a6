#include "fuse/snapshots/paused_programs.h"

#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include <fmt/format.h>

#include "media/device/process_files.h"
#include "media/device/system_files.h"

namespace pmfuse {
namespace {

constexpr auto kStopPatience = std::chrono::milliseconds(500);
constexpr auto kPollInterval = std::chrono::microseconds(100);
constexpr auto kReapInterval = std::chrono::milliseconds(10);

// As ps(1) shows it: 't' is stopped by a tracer, 'D' is asleep in the kernel, and 'X' has ended.
char state_letter_of(pid_t thread) {
  const std::string status = read_text(fmt::format("/proc/{0}/task/{0}/stat", thread));
  const std::size_t name_end = status.rfind(") ");
  return name_end == std::string::npos || status[name_end + 2] == 'Z' ? 'X' : status[name_end + 2];
}

// A snapshot and a read on a full pool may want the same thread, and neither keeps it for long.
bool is_traced_by_this_process(pid_t thread) {
  const ProcessStatus status(fmt::format("/proc/{0}/task/{0}", thread));
  return tgkill(getpid(), status.id("TracerPid"), 0) == 0;
}

// Returns an errno. Without that option, a thread that is let go at a system call would get
// SIGTRAP.
int seize(pid_t thread) {
  const auto deadline = std::chrono::steady_clock::now() + kStopPatience;
  // Once more at the end, since the other tracer may have let go just before it was looked for.
  for (bool is_last = false;; std::this_thread::sleep_for(kPollInterval)) {
    if (ptrace(PTRACE_SEIZE, thread, nullptr, long{PTRACE_O_TRACESYSGOOD}) == 0) return 0;
    if (errno != EPERM || is_last) return errno;
    is_last = !is_traced_by_this_process(thread) || std::chrono::steady_clock::now() > deadline;
  }
}

// The kernel restarts most calls after a stop, but these give EINTR (see signal(7)). None has done
// anything by then, so the thread is told to make the call again unless a signal handler runs.
void restart_interrupted_call(pid_t thread) {
  // clang-format off
  constexpr std::uint64_t kCalls[] = {
      SYS_epoll_wait, SYS_epoll_pwait, SYS_epoll_pwait2, SYS_semop, SYS_semtimedop,
      SYS_rt_sigtimedwait, SYS_io_getevents, SYS_io_uring_enter, SYS_accept, SYS_accept4,
      SYS_connect, SYS_read, SYS_readv, SYS_recvfrom, SYS_recvmsg, SYS_recvmmsg, SYS_write,
      SYS_writev, SYS_sendto, SYS_sendmsg, SYS_sendmmsg, SYS_sendfile, SYS_splice};
  // clang-format on
  constexpr std::int64_t kRestartUnlessHandled = -514;  // The kernel's ERESTARTNOHAND.
  constexpr std::uint64_t kCodeSegmentOf64Bits = 0x33;  // Other programs have other call numbers.
  user_regs_struct registers{};
  if (ptrace(PTRACE_GETREGS, thread, nullptr, &registers) != 0 ||
      registers.cs != kCodeSegmentOf64Bits || static_cast<std::int64_t>(registers.rax) != -EINTR ||
      std::ranges::count(kCalls, registers.orig_rax) == 0) {
    return;
  }
  registers.rax = kRestartUnlessHandled;
  ptrace(PTRACE_SETREGS, thread, nullptr, &registers);
}

}  // namespace

PausedPrograms::~PausedPrograms() {
  if (!tracer_.joinable()) return;
  pid_t tracer = 0;
  run_as_tracer([&] {
    std::ranges::for_each(threads_, restart_interrupted_call);
    tracer = gettid();
    is_ending_ = true;
  });
  tracer_.join();
  // A join returns just before the kernel lets go, and until then nobody else can trace them.
  while (tgkill(getpid(), tracer, 0) == 0) std::this_thread::yield();
}

void PausedPrograms::run_as_tracer(std::function<void()> job) {
  std::unique_lock lock(mutex_);
  job_ = std::move(job);
  changed_.notify_all();
  // execve waits until its other threads have been reaped, and the tracer may be waiting for that
  // execve. Only the dead are waited for, as a wait would take a stopped thread's signal from it.
  while (!changed_.wait_for(lock, kReapInterval, [&] { return !job_; })) {
    for (const pid_t thread : threads_) {
      siginfo_t ignored{};
      if (state_letter_of(thread) == 'X') waitid(P_PID, thread, &ignored, WEXITED | WNOHANG);
    }
  }
}

void PausedPrograms::serve_jobs() {
  pthread_setname_np(pthread_self(), "pmfuse-tracer");
  std::unique_lock lock(mutex_);
  while (!is_ending_) {
    changed_.wait(lock, [&] { return job_ != nullptr; });
    job_();
    job_ = nullptr;  // Only now, since a job may drop the mutex.
    changed_.notify_all();
  }
}

bool PausedPrograms::pause(const std::set<pid_t>& processes) {
  if (processes.empty() || !is_proc_ours()) return false;
  try {
    if (!tracer_.joinable()) tracer_ = std::thread([this] { serve_jobs(); });
  } catch (const std::system_error&) {
    for (const pid_t process : processes) refusals_[process] = EAGAIN;
    return false;
  }
  const std::size_t before = threads_.size();
  run_as_tracer([&] {
    // Until the listings show no new thread, since one that has not stopped may start another.
    for (std::size_t known = ~std::size_t{0}; known != threads_.size();) {
      known = threads_.size();
      for (const pid_t process : processes) pause_threads_of(process);
      if (known != threads_.size()) await_states(threads_, "tDX");
    }
    std::ranges::for_each(threads_, restart_interrupted_call);
  });
  return threads_.size() != before;
}

void PausedPrograms::pause_threads_of(pid_t process) {
  if (process == getpid()) return;
  for (const std::string& task : find_paths(fmt::format("/proc/{}/task/*", process))) {
    const pid_t thread = std::stoi(last_name_of(task));
    if (thread == caller_ || threads_.contains(thread)) continue;
    mutex_.unlock();  // For run_as_tracer, in case this waits for an execve.
    const int error = seize(thread);
    mutex_.lock();
    if (error == 0) {
      ptrace(PTRACE_INTERRUPT, thread, nullptr, nullptr);
      threads_.insert(thread);
    } else if (state_letter_of(thread) != 'X') {
      refusals_[process] = error;
      return;
    }
  }
}

void PausedPrograms::await_stops() { await_states(threads_, "tX"); }

// A thread that has stopped for a signal stays where it is, since to resume it would discard that.
void PausedPrograms::run_until_call(pid_t thread) {
  if (!threads_.contains(thread)) return;
  run_as_tracer([&] {
    await_states({thread}, "tX");
    siginfo_t stop{};
    if (ptrace(PTRACE_GETSIGINFO, thread, nullptr, &stop) == 0 &&
        stop.si_code == (SIGTRAP | PTRACE_EVENT_STOP << 8)) {
      ptrace(PTRACE_SYSCALL, thread, nullptr, nullptr);
    }
  });
}

void PausedPrograms::await_states(const std::set<pid_t>& threads, std::string_view states) {
  const auto deadline = std::chrono::steady_clock::now() + kStopPatience;
  for (const pid_t thread : threads) {
    while (states.find(state_letter_of(thread)) == std::string_view::npos &&
           std::chrono::steady_clock::now() < deadline) {
      std::this_thread::sleep_for(kPollInterval);
    }
  }
}

bool PausedPrograms::has_stopped(pid_t thread) const {
  return threads_.contains(thread) && state_letter_of(thread) == 't';
}

}  // namespace pmfuse
