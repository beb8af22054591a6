// The crash checker runs the real engine on a simulated medium, and holds every image that a power
// cut could leave to the contract in docs/crash-contract.md.
//
// To read the checker, start with oracle/contract.h (what is allowed), then images.h (what can
// happen), inspect.h (what is done with each image) and explorer.h (how they fit together).
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/result.h"
#include "core/options.h"
#include "media/simulated/simulated_medium.h"

namespace pmfuse::crashcheck {

inline constexpr std::uint64_t kQuickImages = 100'000;
inline constexpr std::uint64_t kSoakImages = 10'000'000;

struct Counts {
  std::uint64_t cases = 0;
  std::uint64_t workloads = 0;
  std::uint64_t crash_points = 0;
  std::uint64_t distinct_images = 0;
  std::uint64_t recoveries_crashed = 0;
  std::uint64_t kills = 0;
  std::uint64_t clients_killed = 0;
};

struct Options {
  std::uint64_t seed = 1;
  bool soak = false;
  // After the planned cases, long runs go on until there have been this many distinct images.
  std::uint64_t images = 0;
  unsigned jobs = 1;
  // For a quick run: each case tries only one in this many of its schedules, and at least one.
  std::uint64_t schedule_one_in = 1;
  // Cases such as "pair/75", or families such as "pair". Empty means all.
  std::vector<std::string> only;
  // The text of a script. If not empty, the script is run in place of any case.
  std::string script;
  // If not given, the cases are run in both modes; the pairs and triples take turns.
  std::optional<CommitMode> commit;
  Site dropped;
  // Called after each case, one call at a time.
  std::function<void(const Counts&)> progress;
};

struct Violation {
  std::string case_name;
  std::string description;
  std::string replay;  // A command line.
};

struct Report {
  Counts counts;
  std::optional<Violation> violation;  // The run stops at the first violation.
};

// check() and planned_cases() fail only if the options make no sense. check() takes over the log
// while it runs.
Outcome<Report> check(const Options& options);
Outcome<std::vector<std::string>> planned_cases(const Options& options);

// The command that replays what this thread is checking, or null. For a signal handler, should the
// engine abort.
const char* replay_in_progress();

// Sites are named like "flush:intent" and "fence:commit".
std::vector<Site> all_sites();
std::string name_of(Site site);
// An empty name is no site.
Outcome<Site> site_named(std::string_view name);
// Leaves out `site`, and runs the cases that need the site. If those cases pass, the site is
// needless or untested.
Outcome<Report> check_without(Site site, Options options);

}  // namespace pmfuse::crashcheck
