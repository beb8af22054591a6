#include "fuse/callers.h"

#include <fcntl.h>
#include <sys/syscall.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <fstream>
#include <sstream>
#include <thread>

#include <fmt/format.h>

#include "base/coarse_clock.h"
#include "media/device/process_files.h"
#include "media/device/system_files.h"

namespace pmfuse {
namespace {

pid_t find_process_of(pid_t thread) {
  const auto belongs_to = [&](pid_t process) {
    return tgkill(process, thread, 0) == 0 || errno == EPERM;
  };
  if (thread == 0 || belongs_to(thread)) return thread;
  static std::array<std::atomic<pid_t>, 1024> guesses{};
  std::atomic<pid_t>& guess = guesses[thread % guesses.size()];
  if (const pid_t guessed = guess; belongs_to(guessed)) return guessed;

  const pid_t process = ProcessStatus(fmt::format("/proc/{}", thread)).id("Tgid");
  return belongs_to(process) ? guess = process : thread;
}

}  // namespace

// Every open and removal asks, so an answer is kept for one tick of the coarse clock. The kernel
// goes through all its thread ids before it uses one again, which takes far longer.
pid_t process_of(pid_t thread) {
  struct Answer {
    pid_t thread;
    pid_t process;
    std::chrono::nanoseconds at;
  };
  thread_local std::array<Answer, 16> answers{};
  const std::chrono::nanoseconds now = coarse_now();
  Answer& answer = answers[thread % answers.size()];
  if (answer.thread != thread || answer.at != now) answer = {thread, find_process_of(thread), now};
  return answer.process;
}

std::optional<std::vector<WritableMapping>> writable_mappings(pid_t thread, dev_t device, Ino ino) {
  if (!is_proc_ours()) return std::nullopt;
  const auto mappings = read_mappings(fmt::format("/proc/{}", thread), device);
  if (!mappings) return std::nullopt;
  std::vector<WritableMapping> found;
  for (const ProcessMapping& one : *mappings) {
    if (one.ino == ino && one.is_shared && one.allows_stores)
      found.push_back({one.begin, {one.offset, one.offset + one.end - one.begin}});
  }
  return found;
}

bool has_direct_descriptor(pid_t thread) {
  return std::ranges::any_of(
      find_paths(fmt::format("/proc/{}/fdinfo/*", thread)), [](const std::string& path) {
        unsigned flags = 0;
        return std::sscanf(read_text(path).c_str(), "pos: %*d flags: %o", &flags) == 1 &&
               (flags & O_DIRECT) != 0;
      });
}

Ino inode_of_descriptor(pid_t thread, int descriptor) {
  const std::string text = read_text(fmt::format("/proc/{}/fdinfo/{}", thread, descriptor));
  std::uint64_t ino = 0;
  std::istringstream(text.substr(std::min(text.find("\nino:"), text.size()))).ignore(5) >> ino;
  return ino;
}

bool is_hidden(pid_t thread) {
  const bool is_shown = is_proc_ours() && std::ifstream(fmt::format("/proc/{}/maps", thread));
  return !is_shown && !has_ended(thread);
}

bool has_ended(pid_t thread) { return thread != 0 && kill(thread, 0) != 0 && errno == ESRCH; }

ThreadState state_of_thread(pid_t thread) {
  if (!is_proc_ours()) return {};
  const std::string text = read_text(fmt::format("/proc/{}/syscall", thread));
  if (text == "running") return {ThreadState::kRunning};
  std::istringstream fields(text);
  ThreadState state;
  if (!(fields >> state.system_call)) return {};
  // A thread that sleeps outside any system call is in a page fault, or stopped.
  if (state.system_call < 0) return {ThreadState::kInPageFault};
  state.kind = ThreadState::kInSystemCall;
  for (std::uint64_t& argument : state.arguments) fields >> std::hex >> argument;
  return state;
}

ThreadState state_once_asleep(pid_t thread, std::chrono::milliseconds wait_max) {
  const auto deadline = std::chrono::steady_clock::now() + wait_max;
  ThreadState state = state_of_thread(thread);
  while (state.kind == ThreadState::kRunning && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::microseconds(20));
    state = state_of_thread(thread);
  }
  return state;
}

// A thread that is running may be about to wait, so this gives those a while.
bool is_syncing(pid_t process) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  for (bool is_running = true; is_running && std::chrono::steady_clock::now() < deadline;
       std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
    is_running = false;
    for (const std::string& task : find_paths(fmt::format("/proc/{}/task/*", process))) {
      const ThreadState state = state_of_thread(std::stoi(last_name_of(task)));
      const long call = state.kind == ThreadState::kInSystemCall ? state.system_call : -1;
      if (call == SYS_msync || call == SYS_fsync || call == SYS_fdatasync) return true;
      is_running |= state.kind == ThreadState::kRunning;
    }
  }
  return false;
}

std::optional<bool> is_in_call(pid_t thread, std::initializer_list<long> calls) {
  const ThreadState state = state_once_asleep(thread, std::chrono::seconds(1));
  if (state.kind != ThreadState::kInSystemCall) return std::nullopt;
  return std::ranges::count(calls, state.system_call) != 0;
}

}  // namespace pmfuse
