#include "fuse/restart/trial.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>

#include <array>
#include <chrono>
#include <csignal>
#include <thread>

#include <fmt/format.h>

#include "base/descriptor.h"
#include "base/printable.h"
#include "fuse/restart/launch.h"
#include "media/device/system_files.h"

namespace pmfuse {
namespace {

using TrialClock = std::chrono::steady_clock;

constexpr std::chrono::seconds kTrialTimeMax{10};
constexpr std::size_t kTrialOutputMax = 64 << 10;
constexpr std::size_t kQuotedBytesMax = 1000;

// In a process group of its own, so that all that it starts can be killed with it.
Result<pid_t> spawn_trial(std::vector<std::string>& words, int output) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&files, output, STDERR_FILENO);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);
  pid_t child = -1;
  const int error = posix_spawn(&child, words[0].c_str(), &files, &attributes,
                                pointers_to(words).data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) return refuse(error);
  return child;
}

std::string read_until(int pipe, TrialClock::time_point deadline) {
  std::string output;
  std::array<char, 4096> piece{};
  while (output.size() < kTrialOutputMax && !output.ends_with(kTrialPassed)) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - TrialClock::now());
    pollfd readable{pipe, POLLIN};
    if (left.count() <= 0 ||
        TEMP_FAILURE_RETRY(poll(&readable, 1, static_cast<int>(left.count()))) != 1)
      break;
    const ssize_t bytes = read(pipe, piece.data(), piece.size());
    if (bytes <= 0) break;
    output.append(piece.data(), bytes);
  }
  return output;
}

// It leaves the child unreaped, so that the number of its group stays its own.
std::string await_ending(pid_t child, TrialClock::time_point deadline) {
  for (; TrialClock::now() < deadline; std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
    siginfo_t ending{};
    if (waitid(P_PID, child, &ending, WEXITED | WNOHANG | WNOWAIT) != 0) return "has failed";
    if (ending.si_pid == 0) continue;
    if (ending.si_code != CLD_EXITED)
      return fmt::format("has died ({})", strsignal(ending.si_status));
    return ending.si_status == 0 ? "is no daemon of pmfuse" : "has refused";
  }
  return fmt::format("gave no answer in {} s", kTrialTimeMax.count());
}

}  // namespace

Outcome<> run_trial(std::vector<std::string> words) {
  const std::string name = printable(words[0]);
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0)
    return problem(errno, fmt::format("cannot try {}: {}", name, std::strerror(errno)));
  const Descriptor from_child(ends[0]);
  const Result<pid_t> child = spawn_trial(words, Descriptor(ends[1]).get());
  if (!child) {
    return problem(child.error(), fmt::format("cannot run {}: {}; install it again", name,
                                              std::strerror(child.error())));
  }

  const TrialClock::time_point deadline = TrialClock::now() + kTrialTimeMax;
  const std::string output = read_until(from_child.get(), deadline);
  const bool has_passed = output.ends_with(kTrialPassed);
  const std::string ending = has_passed ? "" : await_ending(*child, deadline);
  kill(-*child, SIGKILL);
  TEMP_FAILURE_RETRY(waitpid(*child, nullptr, 0));
  if (has_passed) return {};

  const std::vector<std::string> lines = split(output, '\n');
  if (lines.empty()) return problem(ENOEXEC, fmt::format("{} {}; install it again", name, ending));
  std::string said = lines.back().substr(0, kQuotedBytesMax);
  if (said.starts_with("pmfuse: ")) said.erase(0, said.find(' ') + 1);
  if (said.find("--take-over") != std::string::npos) {
    return problem(ENOEXEC, fmt::format("{} is too old to take over a mount; install a newer one, "
                                        "or unmount and mount again",
                                        name));
  }
  return problem(EINVAL, fmt::format("{} {}: {}", name, ending, printable(said)));
}

}  // namespace pmfuse
