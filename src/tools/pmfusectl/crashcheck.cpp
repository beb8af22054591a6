// pmfusectl crashcheck: checks the crash contract on a simulated medium. It needs no pool.
#include "verify/crashcheck/crashcheck.h"

#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstring>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/cpu.h"
#include "tools/cli/command_line.h"
#include "tools/pmfusectl/command.h"
#include "verify/crashcheck/script/parser.h"

namespace pmfuse {
namespace {

using crashcheck::Options;
using crashcheck::Report;
using Clock = std::chrono::steady_clock;
using Json = nlohmann::ordered_json;

constexpr int kViolated = 1;
constexpr int kUsage = 2;
constexpr std::uint64_t kJobsMax = 1024;

int refuse_usage(std::string_view message) {
  fmt::print(stderr, "pmfusectl crashcheck: {}\n", message);
  return kUsage;
}

// An assertion in the engine is a finding too, so the user needs the command that replays the case.
void print_replay_and_die(int signal) {
  if (const char* replay = crashcheck::replay_in_progress()) {
    for (const char* text : {"Replay with: ", replay, "\n"})
      std::ignore = write(STDERR_FILENO, text, std::strlen(text));
  }
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

void print_json(const Json& json) {
  fmt::print("{}\n", json.dump(2, ' ', false, Json::error_handler_t::replace));
}

Json to_json(const std::optional<crashcheck::Violation>& violation) {
  if (!violation) return nullptr;
  return {{"case", violation->case_name},
          {"story", violation->description},
          {"replay", violation->replay}};
}

int check_contract(Options options, bool json) {
  const Clock::time_point start = Clock::now();
  Clock::time_point shown = start;
  if (isatty(STDERR_FILENO) != 0) {
    options.progress = [&](const crashcheck::Counts& counts) {
      if (Clock::now() - shown < std::chrono::seconds(1)) return;
      shown = Clock::now();
      fmt::print(stderr, "\r{} cases, {} images", counts.cases, counts.distinct_images);
    };
  }
  const Outcome<Report> report = crashcheck::check(options);
  if (shown != start) fmt::print(stderr, "\r\033[K");
  if (!report) return refuse_usage(report.error().message);

  const double seconds = std::chrono::duration<double>(Clock::now() - start).count();
  const auto& [counts, violation] = *report;
  if (json) {
    print_json({{"seed", options.seed},
                {"cases", counts.cases},
                {"workloads", counts.workloads},
                {"crash_points", counts.crash_points},
                {"distinct_images", counts.distinct_images},
                {"recoveries_crashed", counts.recoveries_crashed},
                {"kills", counts.kills},
                {"clients_killed", counts.clients_killed},
                {"seconds", seconds},
                {"violation", to_json(violation)}});
  } else if (violation) {
    fmt::print("The contract is broken in {}.\n{}\nReplay with: {}\n", violation->case_name,
               violation->description, violation->replay);
  } else {
    fmt::print(
        "The contract held in {} distinct crash images (seed {}, {:.1f} s).\n{} cases, {} "
        "workloads, {} crash points; {} recoveries were crashed again, and {} daemons and {} "
        "direct clients killed.\n",
        counts.distinct_images, options.seed, seconds, counts.cases, counts.workloads,
        counts.crash_points, counts.recoveries_crashed, counts.kills, counts.clients_killed);
  }
  return violation ? kViolated : 0;
}

int drop_each_site(const Options& options, bool json) {
  Json sites = Json::array();
  std::size_t unnoticed = 0;
  for (const Site site : crashcheck::all_sites()) {
    // A site counts as needed only if each commit mode fails without it.
    std::optional<crashcheck::Violation> violation;
    Json by_mode;
    std::string unnoticed_in;
    for (const CommitMode mode : kCommitModes) {
      if (options.commit.value_or(mode) != mode) continue;
      Options in_mode = options;
      in_mode.commit = mode;
      const Outcome<Report> report = crashcheck::check_without(site, in_mode);
      if (!report) return refuse_usage(report.error().message);
      by_mode[std::string(name_of(mode))] = to_json(report->violation);
      if (!report->violation) unnoticed_in += fmt::format(" commit={}", name_of(mode));
      if (!violation) violation = report->violation;
    }
    if (!unnoticed_in.empty()) violation.reset();
    unnoticed += violation ? 0 : 1;
    sites.push_back({{"site", crashcheck::name_of(site)},
                     {"violation", to_json(violation)},
                     {"by_commit_mode", by_mode}});
    if (json) continue;
    fmt::print("{:<22}{}\n", crashcheck::name_of(site),
               violation ? "needed: without it " + violation->case_name + " fails"
                         : "UNNOTICED: needless or untested with" + unnoticed_in);
  }
  if (json) {
    print_json({{"seed", options.seed}, {"sites", sites}});
  } else {
    fmt::print("{} of {} sites are needed.\n", sites.size() - unnoticed, sites.size());
  }
  return unnoticed == 0 ? 0 : kViolated;
}

int list_cases(const Options& options, bool json) {
  const Outcome<std::vector<std::string>> names = crashcheck::planned_cases(options);
  if (!names) return refuse_usage(names.error().message);
  if (json) {
    print_json({{"cases", *names}});
  } else {
    for (const std::string& name : *names) fmt::print("{}\n", name);
  }
  return 0;
}

int run_crashcheck(int argc, const char* const* argv) {
  Options options;
  std::uint64_t jobs = cpu_count();
  std::uint64_t images = UINT64_MAX;
  const std::string no_script(1, '\0');  // No argument can hold a NUL.
  std::string script = no_script;
  std::string commit;
  std::string dropped;
  bool each_site = false;
  bool list = false;
  bool json = false;
  CommandLine line("pmfusectl crashcheck",
                   "Run the file system on a simulated medium, and check what power cuts leave.");
  line.flag("--soak", options.soak,
            "Run every sequence of three operations, and 10 million images");
  line.option("--seed", options.seed, "Decides every random choice (default: 1)");
  line.option("-j,--jobs", jobs, "Threads to use (default: one for each CPU)");
  line.option("--images", images, "Go on with long runs until this many distinct images");
  line.option("--only", options.only, "Run a case, such as pair/75, or a family, such as pair");
  line.option("--script", script, "Run these commands, in place of the cases");
  line.option("--commit", commit, "Check one commit mode, ordered or batched (default: both)");
  line.option("--drop", dropped, "Leave out a flush or a fence, such as fence:commit");
  line.flag("--drop-each", each_site, "Leave out each in turn, and require a violation");
  line.flag("--list", list, "Print the names of the cases, and run none");
  line.flag("--json", json, "Print JSON");
  line.footer(
      crashcheck::script_help() +
      "\nA script starts from a small tree, or from an empty pool if it can run only there.\n"
      "To run a file: pmfusectl crashcheck --script \"$(cat FILE)\"\n"
      "\nExit status: 0 if all is well, 1 for a violation (with --drop-each, for the lack of "
      "one), 2 for bad usage.");
  if (const std::optional<int> status = line.parse(argc, argv)) return *status;

  if (jobs == 0 || jobs > kJobsMax)
    return refuse_usage(fmt::format("--jobs must be from 1 to {}", kJobsMax));
  options.commit = commit_mode_named(commit);
  if (!commit.empty() && !options.commit)
    return refuse_usage("--commit must be ordered or batched");
  options.jobs = static_cast<unsigned>(jobs);
  // An empty script, as from "$(cat MISSING)", must not pass for a request to run every case.
  if (script.empty())
    return refuse_usage("--script: there is no command in it; try 'create a; persist'");
  if (script != no_script && access(script.c_str(), F_OK) == 0 &&
      !crashcheck::parse_script("", script)) {
    return refuse_usage("--script takes commands; to run a file, write --script \"$(cat FILE)\"");
  }
  if (script != no_script) options.script = script;
  const bool whole_plan = options.only.empty() && options.script.empty();
  if (each_site && (!whole_plan || !dropped.empty() || list))
    return refuse_usage(
        "--drop-each picks its own cases; leave out --only, --script, --drop and --list");
  const std::uint64_t planned = options.soak ? crashcheck::kSoakImages : crashcheck::kQuickImages;
  options.images = images != UINT64_MAX ? images : whole_plan ? planned : 0;
  const Outcome<Site> site = crashcheck::site_named(dropped);
  if (!site) return refuse_usage(site.error().message);
  options.dropped = *site;

  for (const int signal : {SIGABRT, SIGSEGV}) std::signal(signal, print_replay_and_die);
  if (list) return list_cases(options, json);
  return each_site ? drop_each_site(options, json) : check_contract(options, json);
}

const Command kCommand("crashcheck", "Check the crash contract on a simulated medium",
                       run_crashcheck);

}  // namespace
}  // namespace pmfuse
