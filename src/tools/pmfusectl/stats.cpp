// pmfusectl stats: a mount's counters, for people or as JSON.

#include <fmt/core.h>

#include "cli/command_line.h"
#include "tools/pmfusectl/answer.h"
#include "tools/pmfusectl/command.h"

namespace pmfuse {
namespace {

// Prints whatever the daemon sent, so that it need not be of the same version.
void print_table(const Json& stats, int indent) {
  constexpr int kValueColumn = 24;
  for (const auto& [name, value] : stats.items()) {
    if (value.is_object()) {
      fmt::print("{:{}}{}\n", "", indent, name);
      print_table(value, indent + 2);
    } else {
      fmt::print("{:{}}{:{}}{}\n", "", indent, name, kValueColumn - indent,
                 field_text(name, value));
    }
  }
}

int run_stats(int argc, const char* const* argv) {
  std::string mount_point;
  bool as_json = false;
  CommandLine line("pmfusectl stats",
                   "Show a mount's space, backlog, flushes, fences, operations and FUSE requests. "
                   "Counts start at the mount.");
  line.flag("--json", as_json, "Print one JSON object");
  line.required("MOUNTPOINT", mount_point, "Any directory of the mount");
  if (const auto status = line.parse(argc, argv)) return *status;

  const Outcome<Json> stats = ask_for_json(mount_point, {kStatsCommand});
  if (!stats) return report_failure(stats.error(), as_json);
  if (as_json) {
    print_answer(*stats);
  } else {
    print_table(*stats, 0);
  }
  return 0;
}

const Command kStats("stats", "Show a mount's space, backlog and counters", run_stats);

}  // namespace
}  // namespace pmfuse
