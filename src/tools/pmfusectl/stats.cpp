// pmfusectl stats: a mount's counters, for people, as JSON or for Prometheus.

#include <fmt/format.h>

#include "tools/cli/command_line.h"
#include "tools/pmfusectl/answer.h"
#include "tools/pmfusectl/command.h"
#include "tools/pmfusectl/prometheus.h"

namespace pmfuse {
namespace {

constexpr int kValueColumn = 24;

// A bar for each band of fullness.
void print_histogram(const Json& counts, int indent) {
  constexpr std::uint64_t kBarLengthMax = 40;
  std::uint64_t most = 1;
  for (const std::uint64_t count : counts) most = std::max(most, count);
  std::size_t band = 0;
  for (const std::uint64_t count : counts) {
    const std::string label = fmt::format("up to {}%", 100 * ++band / counts.size());
    const std::string bar((count * kBarLengthMax + most - 1) / most, '#');
    fmt::print("{:{}}{:{}}{:<{}}{}\n", "", indent, label, kValueColumn - indent, count,
               bar.empty() ? 1 : 8, bar);
  }
}

// Prints whatever the daemon sent, so that it need not be of the same version.
void print_table(const Json& stats, int indent) {
  for (const auto& [name, value] : stats.items()) {
    if (name == "coffers") continue;  // `coffer list` has the table of them.
    if (value.is_object()) {
      fmt::print("{:{}}{}\n", "", indent, name);
      print_table(value, indent + 2);
    } else if (name == "by_fullness") {
      fmt::print("{:{}}{}\n", "", indent, name);
      print_histogram(value, indent + 2);
    } else {
      fmt::print("{:{}}{:{}}{}\n", "", indent, name, kValueColumn - indent,
                 field_text(name, value));
    }
  }
}

int run_stats(int argc, const char* const* argv) {
  std::string mount_point;
  bool as_json = false;
  bool for_prometheus = false;
  CommandLine line(
      "pmfusectl stats",
      "Show a mount's space, extents, errors, backlog, flushes, fences, operations and FUSE "
      "requests. Counts start at the mount, and most again at a restart.");
  line.flag("--json", as_json, "Print one JSON object");
  line.flag("--prometheus", for_prometheus, "Print Prometheus's text format");
  line.required("MOUNTPOINT", mount_point, "Any directory of the mount");
  if (const auto status = line.parse(argc, argv)) return *status;
  if (as_json && for_prometheus)
    return report_failure({EINVAL, "give --json or --prometheus, but not both"}, as_json, 2);

  const Outcome<Json> stats = query_for_json(mount_point, {kStatsCommand});
  if (!stats) return report_failure(stats.error(), as_json);
  if (as_json) {
    print_answer(*stats);
  } else if (for_prometheus) {
    fmt::print("{}", prometheus_text(*stats));
  } else {
    print_table(*stats, 0);
  }
  return 0;
}

const Command kStats("stats", "Show a mount's space, backlog and counters", run_stats);

}  // namespace
}  // namespace pmfuse
