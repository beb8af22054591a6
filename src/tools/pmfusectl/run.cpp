// pmfusectl run: runs a command under libpmfuse-preload.so, and with --stats prints which of its
// calls went direct.

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <random>
#include <span>

#include "base/descriptor.h"
#include "base/log.h"
#include "base/result.h"
#include "direct/preload/call_stats.h"
#include "media/device/pool_mounts.h"
#include "tools/cli/command_line.h"
#include "tools/pmfusectl/command.h"
#include "verify/fsck/fsck.h"

namespace pmfuse {
namespace {

// The exit statuses of env(1), which commands seldom use for themselves.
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

// The library goes last in LD_PRELOAD, so that a library which changes what a call means, as
// fakeroot does, sees each call first.
void add_to_preloads(const std::string& library) {
  const char* const others = std::getenv("LD_PRELOAD");
  const std::string before = others != nullptr ? others : "";
  if (before.find(library) != std::string::npos) return;
  ::setenv("LD_PRELOAD", (before.empty() ? library : before + ":" + library).c_str(), 1);
}

void surround_variable(const char* name, const std::string& before, const std::string& after) {
  const char* const value = std::getenv(name);
  ::setenv(name, (before + (value != nullptr ? value : "") + after).c_str(), 1);
}

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
// In a sanitizer build the preload library needs the sanitizer's runtime, which must be loaded
// first. The options keep the runtime from calling the setrlimit wrapper before the runtime is
// ready, and from reporting the program's own leaks.
void prepare_sanitizer() {
  Dl_info runtime{};
  ::dladdr(::dlsym(RTLD_DEFAULT, "__sanitizer_set_report_path"), &runtime);
  if (!std::string_view(std::getenv("LD_PRELOAD")).starts_with(runtime.dli_fname))
    surround_variable("LD_PRELOAD", std::string(runtime.dli_fname) + ":", "");
  surround_variable("ASAN_OPTIONS", "", ":disable_coredump=0:detect_leaks=0");
  surround_variable("TSAN_OPTIONS", "", ":disable_coredump=0");
}
#else
// The library offers this option as a default, but a program's own defaults hide the library's.
void prepare_sanitizer() { surround_variable("ASAN_OPTIONS", "verify_asan_link_order=0:", ""); }
#endif

// The word may be a whole script, or an option with a path in it.
bool mentions(std::string_view word, std::string_view path) {
  for (std::size_t at = 0; (at = word.find(path, at)) != std::string_view::npos; ++at) {
    const std::string_view rest = word.substr(at + path.size());
    if (rest.empty() || std::isalnum(static_cast<unsigned char>(rest[0])) == 0) return true;
  }
  return false;
}

// The library never prints, since stderr is the program's. So the warning is given here, once, for
// each mount that the working directory or the command line names.
void warn_of_closed_pools(std::vector<std::string> words) {
  std::error_code unknown;
  words.push_back(std::filesystem::current_path(unknown));
  for (const MountEntry& mount : read_mounts("/proc/self/mountinfo")) {
    const auto names_it = [&](const std::string& word) {
      return mentions(word, mount.mount_point);
    };
    if (mount.type != kMountType || std::ranges::none_of(words, names_it)) continue;
    if (::faccessat(AT_FDCWD, mount.source.c_str(), R_OK | W_OK, AT_EACCESS) == 0) continue;
    const std::string cause = error_text(errno);
    log(LogLevel::kWarning,
        "cannot open the pool {} for writing ({}), so calls under {} go through the mount; for "
        "direct access, have its owner let you write it, which gives you every file on it",
        printable(mount.source), cause, printable(mount.mount_point));
  }
}

int become_command(const char* const* words) {
  ::execvp(words[0], const_cast<char* const*>(words));
  const int error = errno;
  log(LogLevel::kError, "cannot run {}: {}", words[0], std::strerror(error));
  return error == ENOENT ? kCommandNotFound : kCannotExecute;
}

// Creates the shared counters and names them in the environment. The segment is marked for removal,
// so the kernel frees it when the last process unmaps it.
preload::CallStats* make_call_stats() {
  const int id = ::shmget(IPC_PRIVATE, sizeof(preload::CallStats), 0600);
  if (id < 0) return nullptr;
  void* const mapped = ::shmat(id, nullptr, 0);
  ::shmctl(id, IPC_RMID, nullptr);
  if (mapped == reinterpret_cast<void*>(-1)) return nullptr;
  std::random_device entropy;
  const std::uint64_t key = std::uint64_t{entropy()} << 32 | entropy();
  ::setenv(preload::kStatsVariable, fmt::format("{}:{}", id, key).c_str(), 1);
  return new (mapped) preload::CallStats{key};
}

void print_counts(std::string_view heading, std::span<const preload::CallStats::Count> counts,
                  std::span<const char* const> names) {
  std::uint64_t total = 0;
  for (const auto& count : counts) total += count;
  fmt::print(stderr, "{:<36}{:>12}\n", heading, total);
  for (std::size_t i = 0; i < counts.size(); ++i) {
    if (counts[i] != 0) fmt::print(stderr, "  {:<34}{:>12}\n", names[i], counts[i].load());
  }
}

void print_message(std::string_view heading, const preload::StatsMessage& message) {
  const std::string_view text(message.text.data(),
                              ::strnlen(message.text.data(), message.text.size()));
  if (!text.empty()) fmt::print(stderr, "{}: {}\n", heading, printable(text));
}

void print_call_stats(const preload::CallStats& call_stats) {
  print_counts("direct calls", call_stats.direct, preload::kKindNames);
  print_counts("calls left to the kernel", call_stats.fallbacks, preload::kFallbackNames);
  print_counts("descriptors converted", call_stats.conversions, preload::kCauseNames);
  print_message("not attached", call_stats.not_attached);
  print_message("not mapped directly", call_stats.not_mapped);
  print_message("no protection from stray writes", call_stats.not_protected);
  if (call_stats.programs == 0) {
    fmt::print(stderr, "no program loaded the library; static and set-id programs cannot\n");
  }
}

// Waits for the command, and returns its status as a shell would. Signals that another process
// sends to pmfusectl are passed on. Signals from the terminal are not, since the command gets those
// too.
int wait_for_command(pid_t command, const sigset_t& signals) {
  int status = 0;
  while (::waitpid(command, &status, WNOHANG) == 0) {
    siginfo_t details{};
    const int signal = ::sigwaitinfo(&signals, &details);
    if (signal > 0 && signal != SIGCHLD && details.si_code <= 0) ::kill(command, signal);
  }
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

// A file that this process shared with the command could not be written directly. But to close one
// that it has locked would release the lock.
void leave_output_to_command() {
  struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
  struct stat status {};
  if (::fstat(STDOUT_FILENO, &status) == 0 && S_ISREG(status.st_mode) &&
      ::fcntl(STDOUT_FILENO, F_OFD_GETLK, &lock) == 0 && lock.l_type == F_UNLCK) {
    ::close(STDOUT_FILENO);
  }
}

int run_with_stats(const char* const* words) {
  sigset_t signals;
  sigset_t mask_before;
  sigemptyset(&signals);
  for (const int signal : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2}) {
    sigaddset(&signals, signal);
  }
  ::sigprocmask(SIG_BLOCK, &signals, &mask_before);
  // While SIGCHLD is ignored the kernel keeps no exit status.
  const sighandler_t on_child = std::signal(SIGCHLD, SIG_DFL);

  const preload::CallStats* const call_stats = make_call_stats();
  // The command waits until this process has closed the pipe.
  std::array<int, 2> ends{-1, -1};
  const pid_t command =
      call_stats != nullptr && ::pipe2(ends.data(), O_CLOEXEC) == 0 ? ::fork() : -1;
  if (command < 0) {
    log(LogLevel::kError, "cannot count calls: {}; try without --stats", std::strerror(errno));
    return kRunFailed;
  }
  const Descriptor read_end(ends[0]);
  Descriptor write_end(ends[1]);
  if (command == 0) {
    write_end = Descriptor();
    char none = 0;
    std::ignore = ::read(read_end.get(), &none, 1);
    std::ignore = std::signal(SIGCHLD, on_child);
    ::sigprocmask(SIG_SETMASK, &mask_before, nullptr);
    ::_exit(become_command(words));
  }
  leave_output_to_command();
  write_end = Descriptor();
  const int status = wait_for_command(command, signals);
  print_call_stats(*call_stats);
  return status;
}

int run_preloaded(int argc, const char* const* argv) {
  // The options of pmfusectl end at "--", or at the first word that is not an option.
  int ours = 1;
  while (ours < argc && argv[ours][0] == '-' && std::strcmp(argv[ours], "--") != 0) ++ours;
  const int first_word = ours < argc && argv[ours][0] == '-' ? ours + 1 : ours;

  bool shows_stats = false;
  bool is_eager = false;
  bool is_dax = false;
  std::vector<std::string> for_help;
  CommandLine line("pmfusectl run",
                   "Run a program so that its file calls on a pmfuse mount skip the kernel.");
  line.flag("--stats", shows_stats,
            "At the end, print how many calls went direct and why the others did not");
  line.flag("--eager", is_eager,
            "Go direct from the first call, and whenever that can be had, at any cost in time");
  line.flag("--dax", is_dax,
            "Give every shared mapping the pool's own pages, and not only those with MAP_SYNC");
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
  warn_of_closed_pools({argv + first_word, argv + argc});
  add_to_preloads(*library);
  if (is_eager) ::setenv(preload::kEagerVariable, "1", 1);
  if (is_dax) ::setenv(preload::kDaxVariable, "1", 1);
  prepare_sanitizer();
  return shows_stats ? run_with_stats(argv + first_word) : become_command(argv + first_word);
}

const Command kRun("run", "Run a program with direct access to the pool", run_preloaded);

}  // namespace
}  // namespace pmfuse
