// pmfusectl run: a command under libpmfuse-preload.so.

#include <sys/shm.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <span>

#include "base/log.h"
#include "base/result.h"
#include "cli/command_line.h"
#include "preload/tally.h"
#include "tools/pmfusectl/command.h"

namespace pmfuse {
namespace {

// As env(1) has them, so that they stand apart from the command's own.
constexpr int kRunFailed = 125;
constexpr int kCannotExecute = 126;
constexpr int kCommandNotFound = 127;

// The library that was built or installed with this program, wherever the prefix has moved.
Outcome<std::string> find_preload_library() {
  std::error_code error;
  const auto programs = std::filesystem::read_symlink("/proc/self/exe", error).parent_path();
  std::string path;
  for (const char* folder : {"../lib", PMFUSE_BIN_TO_LIB}) {
    path = (programs / folder / "libpmfuse-preload.so").lexically_normal();
    if (::access(path.c_str(), R_OK) != 0) continue;
    if (path.find_first_of(" :") == std::string::npos) return path;
    return problem(EINVAL, fmt::format("LD_PRELOAD cannot name {}; install pmfuse under a path "
                                       "with no space or colon",
                                       path));
  }
  return problem(ENOENT, fmt::format("{} is missing; build or install all of pmfuse", path));
}

// Last, so that libraries which change what a call means, as fakeroot does, see it first.
void add_to_preloads(const std::string& library) {
  const char* const others = std::getenv("LD_PRELOAD");
  const std::string before = others != nullptr ? others : "";
  if (before.find(library) != std::string::npos) return;
  ::setenv("LD_PRELOAD", (before.empty() ? library : before + ":" + library).c_str(), 1);
}

int become_command(const char* const* words) {
  ::execvp(words[0], const_cast<char* const*>(words));
  const int error = errno;
  log(LogLevel::kError, "cannot run {}: {}", words[0], std::strerror(error));
  return error == ENOENT ? kCommandNotFound : kCannotExecute;
}

// The segment goes when the last process that maps it does.
preload::Tally* make_tally() {
  const int id = ::shmget(IPC_PRIVATE, sizeof(preload::Tally), 0600);
  if (id < 0) return nullptr;
  void* const mapped = ::shmat(id, nullptr, 0);
  ::shmctl(id, IPC_RMID, nullptr);
  if (mapped == reinterpret_cast<void*>(-1)) return nullptr;
  ::setenv(preload::kTallyVariable, std::to_string(id).c_str(), 1);
  return new (mapped) preload::Tally;
}

void print_counts(std::string_view heading, std::span<const preload::Tally::Count> counts,
                  std::span<const char* const> names) {
  std::uint64_t total = 0;
  for (const auto& count : counts) total += count;
  fmt::print(stderr, "{:<36}{:>12}\n", heading, total);
  for (std::size_t i = 0; i < counts.size(); ++i) {
    if (counts[i] != 0) fmt::print(stderr, "  {:<34}{:>12}\n", names[i], counts[i].load());
  }
}

void print_remark(std::string_view heading, const preload::Remark& remark) {
  const std::string_view text(remark.text.data(),
                              ::strnlen(remark.text.data(), remark.text.size()));
  if (!text.empty()) fmt::print(stderr, "{}: {}\n", heading, text);
}

void print_tally(const preload::Tally& tally) {
  print_counts("direct calls", tally.direct, preload::kKindNames);
  print_counts("calls left to the kernel", tally.detours, preload::kDetourNames);
  print_counts("descriptors converted", tally.conversions, preload::kCauseNames);
  print_remark("not attached", tally.not_attached);
  print_remark("no protection from stray writes", tally.not_protected);
  if (tally.programs == 0) {
    fmt::print(stderr, "no program loaded the library; static and set-id programs cannot\n");
  }
}

// Passes on the signals that another process aims at this one. The terminal's reach the command by
// themselves. Returns the command's status as a shell would.
int wait_for_command(pid_t command, const sigset_t& signals) {
  int status = 0;
  while (::waitpid(command, &status, WNOHANG) == 0) {
    siginfo_t details{};
    const int signal = ::sigwaitinfo(&signals, &details);
    if (signal > 0 && signal != SIGCHLD && details.si_code <= 0) ::kill(command, signal);
  }
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

int run_with_tally(const char* const* words) {
  sigset_t signals;
  sigset_t mask_before;
  sigemptyset(&signals);
  for (const int signal : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2}) {
    sigaddset(&signals, signal);
  }
  ::sigprocmask(SIG_BLOCK, &signals, &mask_before);
  const sighandler_t on_child = std::signal(SIGCHLD, SIG_DFL);  // If ignored, no status is kept.

  const preload::Tally* const tally = make_tally();
  const pid_t command = tally != nullptr ? ::fork() : -1;
  if (command < 0) {
    log(LogLevel::kError, "cannot count calls: {}; try without --stats", std::strerror(errno));
    return kRunFailed;
  }
  if (command == 0) {
    std::ignore = std::signal(SIGCHLD, on_child);
    ::sigprocmask(SIG_SETMASK, &mask_before, nullptr);
    ::_exit(become_command(words));
  }
  const int status = wait_for_command(command, signals);
  print_tally(*tally);
  return status;
}

int run_preloaded(int argc, const char* const* argv) {
  // Our options end at "--" or at the first word that is none.
  int ours = 1;
  while (ours < argc && argv[ours][0] == '-' && std::strcmp(argv[ours], "--") != 0) ++ours;
  const int first_word = ours < argc && argv[ours][0] == '-' ? ours + 1 : ours;

  bool shows_stats = false;
  std::vector<std::string> for_help;
  CommandLine line("pmfusectl run",
                   "Run a program so that its file calls under a direct coffer skip the kernel.");
  line.flag("--stats", shows_stats,
            "At the end, print how many calls went direct and why the others did not");
  line.option("COMMAND", for_help, "The program and its arguments, after --");
  if (const auto status = line.parse(ours, argv)) return *status;
  if (first_word == argc) {
    fmt::print(stderr, "pmfusectl run: COMMAND is required; see 'pmfusectl run --help'\n");
    return 2;
  }

  const Outcome<std::string> library = find_preload_library();
  if (!library) {
    log_line(LogLevel::kError, library.error().message);
    return kRunFailed;
  }
  add_to_preloads(*library);
  return shows_stats ? run_with_tally(argv + first_word) : become_command(argv + first_word);
}

const Command kRun("run", "Run a program with direct access to direct coffers", run_preloaded);

}  // namespace
}  // namespace pmfuse
