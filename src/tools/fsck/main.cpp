// fsck.pmfuse: the command line around fsck().

#include <fcntl.h>
#include <unistd.h>

#include <charconv>
#include <csignal>

#include <fmt/format.h>

#include "base/log.h"
#include "format/pool_search.h"
#include "format/superblock.h"
#include "media/device/contents.h"
#include "media/device/mapped_medium.h"
#include "tools/cli/command_line.h"
#include "tools/fsck/output.h"
#include "tools/fsck/progress.h"

namespace pmfuse {
namespace {

struct Arguments {
  std::string path;
  bool no = false;
  bool yes = false;
  bool preen = false;
  bool ask = false;
  bool force = false;
  bool json = false;
  bool quiet = false;
  bool verbose = false;
  std::optional<int> progress_descriptor;
};

std::optional<int> integer_in(std::string_view text) {
  int value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc() && end == text.end() ? std::optional(value) : std::nullopt;
}

// Returns the exit status if the program should stop.
std::optional<int> parse(int argc, const char* const* argv, Arguments& arguments) {
  // The descriptor after -C is optional, as it is for fsck(8).
  std::vector<const char*> words(argv, argv + argc);
  for (std::size_t i = 1; i < words.size() && words[i] != std::string_view("--"); ++i) {
    const bool has_descriptor = i + 1 < words.size() && integer_in(words[i + 1]);
    if (words[i] == std::string_view("-C") && !has_descriptor) words[i] = "-C0";
  }

  std::string progress;
  CommandLine command_line("fsck.pmfuse", "Check and repair a pmfuse pool that is not mounted.");
  command_line.required("POOL", arguments.path,
                        "A file, a device such as /dev/dax0.0, LABEL=NAME or UUID=ID");
  command_line.flag("-n,--no", arguments.no, "Check, and write nothing");
  command_line.flag("-y,--yes", arguments.yes, "Check, and repair everything without asking");
  command_line.flag("-p,-a,--preen", arguments.preen,
                    "Check if there is a sign of damage, and repair if that loses nothing");
  command_line.flag("-r,--ask", arguments.ask, "Check, and ask before repairing (the default)");
  command_line.flag("-f,--force", arguments.force, "With -p, check even with no sign of damage");
  command_line.option("-C,--progress", progress,
                      "Write progress to this descriptor; 0 draws a bar, as on any terminal");
  command_line.flag("--json", arguments.json, "Print the result as JSON");
  command_line.flag("-q,--quiet", arguments.quiet, "Print nothing if the pool is clean");
  command_line.flag("-v,--verbose", arguments.verbose, "Also print what the pool is and holds");
  command_line.footer(
      "Exit status: 0 no errors, 1 errors repaired, 4 errors left, 8 could not check, 16 bad "
      "usage, 32 cancelled.");
  if (const auto status = command_line.parse(argc, words.data(), kUsageError)) return status;

  const auto mistake = [](std::string_view message) {
    log(LogLevel::kError, "{}; see 'fsck.pmfuse --help'", message);
    return kUsageError;
  };
  if (arguments.no + arguments.yes + arguments.preen + arguments.ask > 1) {
    return mistake("give only one of -n, -y, -p and -r");
  }
  if (!progress.empty()) {
    arguments.progress_descriptor = integer_in(progress);
    if (!arguments.progress_descriptor) return mistake("-C takes the number of a file descriptor");
    if (*arguments.progress_descriptor < 0) arguments.progress_descriptor.reset();
  } else if (::isatty(STDERR_FILENO) != 0 && !arguments.quiet) {
    arguments.progress_descriptor = 0;
  }
  // Otherwise the pool could be opened under that number, and be overwritten with progress.
  if (arguments.progress_descriptor > 0 && ::fcntl(*arguments.progress_descriptor, F_GETFD) < 0) {
    return mistake("the descriptor given to -C is not open");
  }
  return std::nullopt;
}

Outcome<CheckedPool> check_pool(const Arguments& arguments, FsckMode mode) {
  const std::string path = PMFUSE_TRY(resolve_pool(arguments.path));
  const auto medium = PMFUSE_TRY(MappedMedium::open(path, {.read_only = mode == FsckMode::kCheck}));
  const auto failure = [&](const Problem& cause) {
    const std::string contents =
        cause.error == EMEDIUMTYPE ? identify_contents(medium->file()) : "";
    if (contents.empty()) return problem(cause.error, fmt::format("{}: {}", path, cause.message));
    return problem(cause.error,
                   fmt::format("{} is not a pmfuse pool: it holds {}", path, contents));
  };
  const Outcome<FoundSuperblock> found = find_superblock(*medium);
  if (!found) return failure(found.error());
  PMFUSE_TRY(medium->reserve_space());

  FsckOptions options{.mode = mode, .quick = arguments.preen && !arguments.force};
  std::optional<ProgressMeter> meter;
  if (arguments.progress_descriptor) {
    meter.emplace(*arguments.progress_descriptor, printable(path));
    options.progress = [&](const FsckProgress& progress) { meter->show(progress); };
  }
  Outcome<FsckReport> report = fsck(*medium, options);
  if (!report) return failure(report.error());
  if (mode == FsckMode::kCheck && !report->errors.empty() && report->advice.empty()) {
    report->advice = "nothing was written; fsck.pmfuse -y repairs the pool";
  }
  return CheckedPool{path, found->superblock, *std::move(report)};
}

bool user_wants_repair() {
  fmt::print("Repair the pool? [y/N] ");
  std::fflush(stdout);
  const int answer = std::getchar();
  return answer == 'y' || answer == 'Y';
}

int run(int argc, const char* const* argv) {
  Arguments arguments;
  if (const auto status = parse(argc, argv, arguments)) return *status;
  // A repair may stop at any instant, so there is nothing to tidy up.
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, [](int) { ::_exit(kCancelled); });
  std::signal(SIGPIPE, SIG_IGN);

  FsckMode mode = arguments.preen ? FsckMode::kPreen : FsckMode::kCheck;
  if (arguments.yes) mode = FsckMode::kRepair;
  Outcome<CheckedPool> pool = check_pool(arguments, mode);
  if (pool && !arguments.json) fmt::print("{}", findings_text(pool->report));

  const bool may_ask =
      mode == FsckMode::kCheck && !arguments.no && !arguments.json && ::isatty(STDIN_FILENO) != 0;
  if (pool && pool->status() == kErrorsLeft && may_ask && user_wants_repair()) {
    pool = check_pool(arguments, FsckMode::kRepair);
  }

  if (!pool) {
    log_line(LogLevel::kError, pool.error().message);
    if (arguments.json) print_json_failure(arguments.path, pool.error());
    return kOperationalError;
  }
  if (arguments.json) {
    print_json(*pool);
  } else if (!arguments.quiet || arguments.verbose || pool->status() != kNoErrors) {
    if (arguments.verbose) print_details(*pool);
    fmt::print("{}", summary_text(pool->path, pool->report));
  }
  return pool->status();
}

}  // namespace
}  // namespace pmfuse

int main(int argc, char** argv) {
  return pmfuse::run_program("fsck.pmfuse", pmfuse::kOperationalError,
                             [&] { return pmfuse::run(argc, argv); });
}
