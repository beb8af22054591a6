// pmfusectl stats: a mount's counters, for people or as JSON.

#include <nlohmann/json.hpp>

#include "base/log.h"
#include "base/sizes.h"
#include "cli/command_line.h"
#include "control/client.h"
#include "tools/pmfusectl/command.h"

namespace pmfuse {
namespace {

using Json = nlohmann::ordered_json;

std::string readable(const std::string& name, const Json& value) {
  if (value.is_string()) return value.get<std::string>();
  if (value.is_boolean()) return value.get<bool>() ? "yes" : "no";
  if (value.is_number_unsigned() && name.ends_with("_bytes")) {
    return format_size(value.get<std::uint64_t>());
  }
  return value.dump();
}

// Prints whatever the daemon sent, so that it need not be of the same version.
void print_table(const Json& stats, int indent) {
  constexpr int kValueColumn = 24;
  for (const auto& [name, value] : stats.items()) {
    if (value.is_object()) {
      fmt::print("{:{}}{}\n", "", indent, name);
      print_table(value, indent + 2);
    } else {
      fmt::print("{:{}}{:{}}{}\n", "", indent, name, kValueColumn - indent, readable(name, value));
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

  const Outcome<std::string> answer = ask_daemon(mount_point, {kStatsCommand});
  if (!answer) {
    log_line(LogLevel::kError, answer.error().message);
    return 1;
  }
  const Json stats = Json::parse(*answer, nullptr, /*allow_exceptions=*/false);
  if (!stats.is_object()) {
    log(LogLevel::kError, "{} did not answer as a pmfuse mount does", mount_point);
    return 1;
  }
  if (as_json) {
    fmt::print("{}\n", stats.dump(2));
  } else {
    print_table(stats, 0);
  }
  return 0;
}

const Command kStats("stats", "Show a mount's space, backlog and counters", run_stats);

}  // namespace
}  // namespace pmfuse
