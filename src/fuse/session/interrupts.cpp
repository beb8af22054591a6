#include "fuse/session/interrupts.h"

#include <linux/fuse.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstring>
#include <optional>

#include <fmt/format.h>

#include "fuse/session/protocol.h"
#include "media/device/process_files.h"
#include "media/device/system_files.h"

namespace pmfuse {
namespace {

using WaitClock = std::chrono::steady_clock;

constexpr auto kLookInterval = std::chrono::milliseconds(20);
// Far longer than a running client holds a lock.
constexpr auto kPatienceWhenStopping = std::chrono::seconds(2);

// The requests that were last interrupted. One that waits sees its own long before it is replaced.
std::array<std::atomic<std::uint64_t>, 1024> interrupted_requests{};
std::atomic<std::size_t> interrupt_count{0};
std::atomic<bool> is_daemon_stopping{false};

struct RequestWait {
  std::uint64_t request = 0;
  WaitClock::time_point start;
  WaitClock::time_point next_look;
  bool is_interrupted = false;
};

RequestWait& wait_of(const fuse_in_header& request) {
  thread_local RequestWait wait;
  if (wait.request != request.unique) wait = {request.unique, WaitClock::now()};
  return wait;
}

// Empty if the thread is out of sight. It cannot exit, and so lose its number, before the reply.
std::optional<bool> has_fatal_signal(pid_t thread) {
  if (thread == 0 || !is_proc_ours()) return std::nullopt;
  const ProcessStatus status(fmt::format("/proc/{}", thread));
  if (!status.has("SigCgt")) return std::nullopt;
  constexpr std::uint64_t kHarmless =
      signal_bit(SIGCHLD) | signal_bit(SIGCONT) | signal_bit(SIGURG) | signal_bit(SIGWINCH) |
      signal_bit(SIGSTOP) | signal_bit(SIGTSTP) | signal_bit(SIGTTIN) | signal_bit(SIGTTOU);
  return ((status.bits("SigPnd") | status.bits("ShdPnd")) &
          ~(status.bits("SigBlk") | status.bits("SigIgn") | status.bits("SigCgt") | kHarmless)) !=
         0;
}

}  // namespace

void note_if_interrupt(const fuse_in_header& request) {
  if (request.opcode != FUSE_INTERRUPT) return;
  interrupted_requests[interrupt_count++ % interrupted_requests.size()] =
      reinterpret_cast<const fuse_interrupt_in*>(&request + 1)->unique;
}

bool was_interrupted() {
  if (current_request == nullptr || interrupt_count == 0) return false;
  RequestWait& wait = wait_of(*current_request);
  const auto is_ours = [&](std::uint64_t request) { return request == wait.request; };
  if (!wait.is_interrupted)
    wait.is_interrupted = std::ranges::any_of(interrupted_requests, is_ours);
  return wait.is_interrupted;
}

bool is_caller_dying() {
  if (current_request == nullptr) return false;
  RequestWait& wait = wait_of(*current_request);
  // A wait that ends soon by itself costs no look, and gives nobody EINTR.
  const WaitClock::time_point now = WaitClock::now();
  if (now < std::max(wait.next_look, wait.start + kLookInterval)) return false;
  wait.next_look = now + kLookInterval;
  return was_interrupted() &&
         has_fatal_signal(static_cast<pid_t>(current_request->pid)).value_or(true);
}

bool should_give_up_waiting() {
  if (is_caller_dying()) return true;
  return is_daemon_stopping &&
         (current_request == nullptr ||
          WaitClock::now() - wait_of(*current_request).start >= kPatienceWhenStopping);
}

void note_daemon_stopping() { is_daemon_stopping = true; }

}  // namespace pmfuse
