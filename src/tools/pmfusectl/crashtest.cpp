// pmfusectl crashtest: crash-tests a real program on a real mount.
#include "verify/crashtest/crashtest.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include <fmt/format.h>

#include "tools/cli/command_line.h"
#include "tools/pmfusectl/answer.h"
#include "tools/pmfusectl/command.h"
#include "tools/pmfusectl/progress_line.h"
#include "verify/crashtest/files.h"
#include "verify/crashtest/supervisor.h"
#include "verify/fsck/fsck.h"

namespace pmfuse::crashtest {
namespace {

constexpr int kCheckFailed = 1;
constexpr int kTrouble = 2;
constexpr std::uint64_t kPersistDelayMsMax = 3'600'000;
constexpr std::size_t kOutputLinesShown = 5;
constexpr std::size_t kCheckLinesShown = 40;

constexpr const char* kFooter =
    R"(The setup, the program and each check run in a private mount; "$OLDPWD" is where you are now.
The check reads on its standard input what the program had printed when the power was cut.

This tests a program on pmfuse's crash contract, which is stronger than POSIX's.
A program that passes here may still lose data on another file system.

Exit status: 0 if every check passed, 1 if one failed, 2 for trouble.)";

std::string progress_text(Stage stage, const Counts& counts) {
  if (stage == Stage::kSetup) return "Running the setup";
  if (stage == Stage::kProgram) return "Recording the program";
  return fmt::format("{} of {} crash points, {} images, {} states", counts.visited_points,
                     counts.crash_points, counts.images, counts.states);
}

Json failure_as_json(const std::optional<Failure>& failure) {
  if (!failure) return nullptr;
  Json json = Json::object();
  if (const std::optional<Instant>& instant = failure->instant) {
    json = {{"crash_point", instant->crash_point},
            {"program_has_ended", instant->program_has_ended},
            {"newest_first", instant->is_newest_first},
            {"in_flight", instant->in_flight},
            {"last_answered", instant->last_answered}};
  }
  json["program_output"] = failure->program_output;
  json["check_ending"] = failure->check_ending;
  json["check_output"] = failure->check_output;
  json["image"] = failure->image;
  json["replay"] = failure->replay;
  return json;
}

void print_as_json(const Options& options, const Report& report, double seconds) {
  print_answer({{"seed", options.seed},
                {"crash_points", report.counts.crash_points},
                {"visited_points", report.counts.visited_points},
                {"images", report.counts.images},
                {"states", report.counts.states},
                {"stopped_by", report.stopped_by == Limit::kImages ? Json("images")
                               : report.stopped_by == Limit::kTime ? Json("time_limit")
                                                                   : Json()},
                {"seconds", seconds},
                {"failure", failure_as_json(report.failure)}});
}

void print_instant(const Instant& instant, const Counts& counts) {
  fmt::print("The check fails after a power cut at crash point {} of {}{}.\n", instant.crash_point,
             counts.crash_points, instant.program_has_ended ? ", when the program had ended" : "");
  if (instant.is_newest_first)
    fmt::print("Unrelated changes had been persisted newest first, as the contract allows.\n");
  if (!instant.last_answered.empty()) fmt::print("The last operations to return:\n");
  for (const std::string& operation : instant.last_answered) fmt::print("  {}\n", operation);
  fmt::print("In flight:{}\n", instant.in_flight.empty() ? " no operation" : "");
  for (const std::string& operation : instant.in_flight) fmt::print("  {}\n", operation);
}

void print_failure(const Failure& failure, const Counts& counts) {
  if (failure.instant) {
    print_instant(*failure.instant, counts);
  } else {
    fmt::print("The check fails on the kept state.\n");
  }
  const auto quote = [](std::string_view text, std::size_t lines) {
    return text.empty() ? " nothing." : ":" + quote_tail(text, lines);
  };
  fmt::print("The program had printed{}\n", quote(failure.program_output, kOutputLinesShown));
  fmt::print("The check {}, and said{}\n", failure.check_ending,
             quote(failure.check_output, kCheckLinesShown));
  if (failure.instant) {
    fmt::print("The image is kept as {}\nReplay with: {}\n", printable(failure.image),
               failure.replay);
  }
}

void print_success(const Options& options, const Report& report, double seconds) {
  const Counts& counts = report.counts;
  fmt::print(
      "The check passed on {} distinct states, from {} images at {} of {} crash points (seed {}, "
      "{:.1f} s).\n",
      counts.states, counts.images, counts.visited_points, counts.crash_points, options.seed,
      seconds);
  if (report.stopped_by != Limit::kNone) {
    fmt::print("To search further, raise {}.\n",
               report.stopped_by == Limit::kImages ? "--images" : "--time-limit");
  }
  fmt::print("This holds on pmfuse's crash contract, which is stronger than POSIX's.\n");
}

Outcome<> check_usage(const Options& options, bool is_replay, bool has_stray_words) {
  const auto bad = [](std::string_view what) {
    return problem(EINVAL, fmt::format("{}; see 'pmfusectl crashtest --help'", what));
  };
  if (has_stray_words) return bad("put -- before the program");
  if (options.check.empty()) return bad("--check is required");
  if (is_replay &&
      !(options.program.empty() && options.setup.empty() && options.keep_directory.empty())) {
    return bad("--replay runs only the check, so leave out --setup, --keep and the program");
  }
  if (!is_replay && options.program.empty()) return bad("give the program to test, after --");
  if (options.persist_delay_ms > kPersistDelayMsMax)
    return bad("--persist-delay is at most 3600000");
  if (options.images == 0) return bad("--images must be at least 1");
  if (!(options.time_limit.count() > 0)) return bad("--time-limit must be more than 0");
  if (!(options.timeout.count() > 0)) return bad("--timeout must be more than 0");
  return {};
}

int test_and_report(Options options, const std::string& kept, bool json) {
  std::error_code ignored;
  options.programs_directory =
      std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path();
  ProgressLine progress;
  options.progress = [&](Stage stage, const Counts& counts) {
    if (progress.is_due()) progress.show(progress_text(stage, counts));
  };
  const auto start = std::chrono::steady_clock::now();
  const Outcome<Report> report = kept.empty() ? run(options) : replay(options, kept);
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
  progress.erase();

  if (!report) return report_failure(report.error(), json, kTrouble);
  if (json) {
    print_as_json(options, *report, took.count());
  } else if (report->failure) {
    print_failure(*report->failure, report->counts);
  } else if (kept.empty()) {
    print_success(options, *report, took.count());
  } else {
    fmt::print("The check passes on the kept state.\n");
  }
  return report->failure ? kCheckFailed : 0;
}

int run_crashtest(int argc, const char* const* argv) {
  Options options;
  double time_limit = options.time_limit.count();
  double timeout = options.timeout.count();
  std::string kept;
  bool json = false;
  std::vector<std::string> stray_words;
  CommandLine line("pmfusectl crashtest",
                   "Run a program, and check each state that a power cut could have left.");
  line.option("--setup", options.setup, "A shell command that makes the files to start from");
  line.option("--check", options.check, "A shell command that fails on a bad state (required)");
  line.option("-o,--options", options.mount_options,
              "Mount options, such as cache=none or size=1G (default: size=64M)");
  line.option("--seed", options.seed, "Decides which images are taken (default: 1)");
  line.option("--images", options.images, "Stop after this many images (default: 1000)");
  line.option("--time-limit", time_limit, "Stop checking after this many seconds (default: 60)");
  line.option("--timeout", timeout, "Seconds after which a command counts as hung (default: 30)");
  line.option("--persist-delay", options.persist_delay_ms,
              "Milliseconds for which unsynced changes wait (default: 50; 0 is as usual)");
  line.flag("--allow-full", options.allow_full, "Let the commands fill the pool");
  line.option("--keep", options.keep_directory,
              "The directory for a failed state (default: a new one in TMPDIR)");
  line.option("--replay", kept, "Run only the check, on the state kept in this directory");
  line.option("--pool-dir", options.pool_directory,
              "Where to make the scratch pool (default: /dev/shm)");
  line.flag("--json", json, "Print JSON");
  line.option("PROGRAM", stray_words, "The program and its arguments, after --");
  line.footer(kFooter);

  const auto* const end = argv + argc;
  const auto* const dashes = std::find(argv, end, std::string_view("--"));
  if (const auto status = line.parse(static_cast<int>(dashes - argv), argv)) return *status;
  if (dashes != end) options.program.assign(dashes + 1, end);
  options.time_limit = std::chrono::duration<double>(time_limit);
  options.timeout = std::chrono::duration<double>(timeout);
  if (const Outcome<> usable = check_usage(options, !kept.empty(), !stray_words.empty()); !usable)
    return report_failure(usable.error(), json, kTrouble);
  const Outcome<int> status =
      in_child_process([&] { return test_and_report(options, kept, json); });
  return status ? *status : report_failure(status.error(), json, kTrouble);
}

const Command kCrashtest("crashtest", "Check what power cuts would leave of a real program's files",
                         run_crashtest);

}  // namespace
}  // namespace pmfuse::crashtest
