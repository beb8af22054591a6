// pmfusectl restart: has a daemon hand its mount to the installed program.

#include <thread>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "control/client.h"
#include "tools/cli/command_line.h"
#include "tools/pmfusectl/answer.h"
#include "tools/pmfusectl/command.h"
#include "tools/pmfusectl/progress_line.h"

namespace pmfuse {
namespace {

// No request may be in hand during a restart, so the daemon answers at once and is then polled.
Outcome<Json> restart_mount(const std::string& directory, const std::string& options) {
  ProgressLine progress;
  const auto wait = [&](const char* what) {
    if (progress.is_due()) progress.show(what);
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  };
  Outcome<std::string> number;
  while (!(number = ask_daemon(directory, {kRestartCommand, options})) &&
         number.error().error == EALREADY) {
    wait("Waiting for another restart");
  }
  if (!number) return tl::unexpected(number.error());
  for (;; wait("Restarting")) {
    Json report = PMFUSE_TRY(query_for_json(directory, {kRestartStatusCommand, *number}));
    if (report.value("state", "") == "running") continue;
    report.erase("state");
    return report;
  }
}

int run_restart(int argc, const char* const* argv) {
  std::string directory;
  std::vector<std::string> option_lists;
  bool as_json = false;
  CommandLine line("pmfusectl restart",
                   "Hand a live mount to the installed daemon. Programs notice only a pause. If "
                   "that fails, the old daemon goes on serving.");
  line.option("-o,--options", option_lists, "Options to change, separated by commas");
  line.flag("--json", as_json, "Print one JSON object");
  line.required("MOUNTPOINT", directory, "Any directory of the mount");
  line.footer(
      "A restart can change: threads, busy_poll, commit, persisters, persist_interval,\n"
      "write_split, separation, hot_ext, cold_ext and cleaner. See 'pmfuse --help'.");
  if (const auto status = line.parse(argc, argv)) return *status;

  const Outcome<Json> report =
      restart_mount(directory, fmt::format("{}", fmt::join(option_lists, ",")));
  if (!report) return report_failure(report.error(), as_json);
  if (as_json) {
    print_answer(*report);
  } else {
    fmt::print("Restarted as {} (pmfuse {}), after a pause of {:.0f} ms\n",
               report->value("program", ""), report->value("version", ""),
               1000 * report->value("pause_seconds", 0.0));
  }
  return 0;
}

const Command kRestart("restart", "Hand a live mount to the installed daemon", run_restart);

}  // namespace
}  // namespace pmfuse
