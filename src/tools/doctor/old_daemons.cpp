#include "tools/doctor/old_daemons.h"

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <set>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/printable.h"
#include "control/timed_query.h"
#include "media/device/pool_mounts.h"

namespace pmfuse {
namespace {

constexpr std::chrono::seconds kVersionWait{1};

bool runs_removed_daemon(const std::string& link) {
  std::error_code hidden;
  return std::filesystem::read_symlink(link, hidden).native().ends_with("/pmfuse (deleted)");
}

}  // namespace

void check_age_of_daemon(const std::string& mount_point, const std::string& answer,
                         Diagnosis& report) {
  const auto stats = nlohmann::json::parse(answer, nullptr, /*allow_exceptions=*/false);
  if (!stats.is_object()) return;
  // Any user can serve a mount that claims to be of pmfuse, and answer anything.
  const auto text = [&](const char* name) {
    return stats.contains(name) && stats[name].is_string() ? stats[name].get<std::string>() : "";
  };
  const std::string version = text("version");
  const std::string daemon = "the daemon of " + printable(mount_point);
  if (stats.contains("program_replaced") && stats["program_replaced"] == true) {
    report.find(Verdict::kNote, "Daemon",
                fmt::format("{} (pmfuse {}) is older than the installed {}", daemon,
                            printable(version), printable(text("program"))));
    report.advise("Hand the mount to the installed daemon; programs keep running:",
                  {"pmfusectl restart " + shell_word(mount_point)});
  } else if (::strverscmp(version.c_str(), PMFUSE_VERSION) < 0) {
    report.find(Verdict::kNote, "Daemon",
                fmt::format("{} is older than this pmfusectl, and a restart would not change that; "
                            "unmount, and mount again",
                            daemon));
  }
}

void find_old_daemons(const Environment& environment, Diagnosis& report) {
  if (std::ranges::none_of(find_paths(environment.root + "/proc/[0-9]*/exe"), runs_removed_daemon))
    return;
  std::set<std::string> devices;  // A bind mount has the same daemon.
  for (const MountEntry& mount : read_mounts(environment.root + "/proc/self/mountinfo")) {
    if (mount.type != kMountType || !devices.insert(mount.device).second) continue;
    if (const auto answer = query_daemon_within(kVersionWait, mount.mount_point, {kStatsCommand}))
      check_age_of_daemon(mount.mount_point, *answer, report);
  }
}

}  // namespace pmfuse
