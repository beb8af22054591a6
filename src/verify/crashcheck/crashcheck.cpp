#include "verify/crashcheck/crashcheck.h"

#include <thread>

#include <fmt/format.h>

#include "base/log.h"
#include "verify/crashcheck/cases.h"
#include "verify/crashcheck/explorer.h"
#include "verify/crashcheck/maintenance.h"
#include "verify/crashcheck/rng.h"

namespace pmfuse::crashcheck {
namespace {

thread_local const char* current_replay = nullptr;
thread_local std::string last_logged_error;

std::string shell_quoted(std::string_view text) {
  std::string word = "'";
  for (const char c : text) word += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return word + "'";
}

std::string replay_command(const std::string& name, const Options& options) {
  std::string command =
      fmt::format("pmfusectl crashcheck{} --seed {}", options.soak ? " --soak" : "", options.seed);
  command += name == kScriptCase ? " --script " + shell_quoted(options.script) : " --only " + name;
  if (options.commit) command += fmt::format(" --commit {}", pmfuse::name_of(*options.commit));
  if (options.dropped != Site()) command += " --drop " + name_of(options.dropped);
  return command;
}

// Hands the cases out to the threads.
class Run {
 public:
  Run(const Options& options, std::vector<std::string> cases)
      : options_(options), cases_(std::move(cases)) {}

  void work() {
    Explorer explorer(counters_, options_.seed, options_.dropped);
    while (const std::optional<std::string> name = next_case()) {
      const std::string replay = replay_command(*name, options_);
      current_replay = replay.c_str();
      last_logged_error.clear();
      const Outcome<> outcome = run_case(explorer, *name);
      current_replay = nullptr;

      const std::scoped_lock lock(mutex_);
      ++finished_;
      if (!outcome && !violation_) {
        violation_ = {*name, outcome.error().message, replay};
        if (!last_logged_error.empty())
          violation_->description += "\nThe last error in the log: " + last_logged_error;
      }
      if (options_.progress) options_.progress(counts());
    }
  }

  Report report() const { return {counts(), violation_}; }

 private:
  std::optional<std::string> next_case() {
    const std::scoped_lock lock(mutex_);
    if (violation_) return std::nullopt;
    if (started_ < cases_.size()) return cases_[started_++];
    if (counters_.distinct_images() >= options_.images) return std::nullopt;
    return long_case(planned_long_cases(options_) + started_++ - cases_.size());
  }

  Outcome<> run_case(Explorer& explorer, const std::string& name) {
    if (const auto [family, member] = split_case(name); family == "maintenance")
      return check_maintenance(member, options_, counters_);
    const std::vector<Workload> workloads = workloads_of(name, options_);
    const std::uint64_t stride =
        std::min<std::uint64_t>(options_.schedule_one_in, workloads.size());
    for (std::size_t i = stride > 1 ? Rng(mix(options_.seed, name)).below(stride) : 0;
         i < workloads.size(); i += stride) {
      PMFUSE_TRY(explorer.explore(workloads[i]));
    }
    return {};
  }

  Counts counts() const {
    return {finished_,
            counters_.workloads,
            counters_.crash_points,
            counters_.distinct_images(),
            counters_.recoveries_crashed,
            counters_.kills,
            counters_.clients_killed};
  }

  const Options& options_;
  const std::vector<std::string> cases_;
  RunCounters counters_;

  std::mutex mutex_;  // Guards the members below.
  std::size_t started_ = 0;
  std::size_t finished_ = 0;
  std::optional<Violation> violation_;
};

}  // namespace

Outcome<Report> check(const Options& options) {
  Run run(options, PMFUSE_TRY(planned_cases(options)));
  set_log_sink([](LogLevel level, std::string_view line) {
    if (level == LogLevel::kError) last_logged_error = line;
  });
  {
    // Even a single job gets a thread of its own, because a job calls pretend_cpu(), and the
    // caller's thread must keep its real CPU number.
    std::vector<std::jthread> threads;
    for (unsigned i = 0; i < std::max(1U, options.jobs); ++i)
      threads.emplace_back([&] { run.work(); });
  }
  set_log_sink({});
  return run.report();
}

const char* replay_in_progress() { return current_replay; }

}  // namespace pmfuse::crashcheck
