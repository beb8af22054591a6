// pmfusectl scrub: has the daemon check all data and metadata, and lists what is damaged.
#include <csignal>

#include <fmt/format.h>

#include "base/sizes.h"
#include "tools/cli/command_line.h"
#include "tools/pmfusectl/command.h"
#include "tools/pmfusectl/job.h"

namespace pmfuse {
namespace {

constexpr int kScrubIncomplete = 1;
constexpr int kScrubFoundDamage = 4;  // As in fsck(8).

volatile std::sig_atomic_t is_scrub_interrupted = 0;

// A second signal ends the program, in case the daemon does not answer.
void stop_scrub_on_signals() {
  struct sigaction action {};
  action.sa_handler = [](int) { is_scrub_interrupted = 1; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
}

Outcome<> await_scrub(const std::string& path) {
  return await_job("Scrubbing", [&]() -> Outcome<Json> {
    if (is_scrub_interrupted != 0) return ask_for_json(path, {kStopScrubCommand});
    Outcome<Json> status = query_for_json(path, {kScrubStatusCommand, "brief"});
    if (status ? status->value("state", "") != "none" : status.error().error != ENOTTY)
      return status;
    return problem(EINTR, path + " was unmounted before the scrub had finished; run it again");
  });
}

std::string subject_of_finding(const Json& finding) {
  if (finding.at("path").is_string()) return finding.at("path");
  if (finding.at("inode").is_null()) return "coffer " + finding.at("coffer").dump();
  return fmt::format("inode {0} (see 'find -inum {0}')", finding.at("inode").dump());
}

std::string place_of_finding(const Json& finding) {
  std::string ranges;
  for (const Json& range : finding.at("ranges")) {
    const std::uint64_t first = range.at("offset");
    ranges += fmt::format("{}{}-{}", ranges.empty() ? "in bytes " : ", ", first,
                          first + range.at("length").get<std::uint64_t>() - 1);
  }
  if (!ranges.empty()) return ranges;
  return fmt::format("at offset {:#x}", finding.at("pool_offset").get<std::uint64_t>());
}

void print_scrub(const Json& scrub) {
  const std::string state = scrub.at("state");
  if (state == "none") return fmt::print("There has been no scrub since the pool was mounted\n");
  for (const Json& finding : scrub.at("findings")) {
    fmt::print("{}: {} {}; {}\n", subject_of_finding(finding), finding.value("problem", ""),
               place_of_finding(finding), finding.value("advice", ""));
  }
  const std::uint64_t damaged = scrub.at("damaged");
  if (const std::uint64_t listed = scrub.at("findings").size(); damaged > listed)
    fmt::print("There are {} more, which a scrub lists once these are mended\n", damaged - listed);
  if (const std::uint64_t added = scrub.at("added_checksums"); added != 0)
    fmt::print("Added the checksums of {} page(s) that had none\n", added);
  const bool is_whole = state == "finished";
  fmt::print(
      "The scrub {} {}: {}{} inodes and {} in {:.1f} s, {}{}\n", state == "running" ? "is" : "has",
      state, scrub.at("inodes").dump(), is_whole ? "" : " of " + scrub.at("total_inodes").dump(),
      format_size(scrub.at("read_bytes")), scrub.value("seconds", 0.0),
      damaged == 0 ? "no damage" : fmt::format("{} damaged", damaged), is_whole ? "" : " so far");
}

struct ScrubArguments {
  bool waits_for_result() const { return !in_background && !only_status && !stop; }

  std::string path;
  bool in_background = false;
  bool only_status = false;
  bool stop = false;
  bool as_json = false;
};

Outcome<Json> scrub_as_asked(const ScrubArguments& asked) {
  if (asked.waits_for_result()) stop_scrub_on_signals();
  if (!asked.only_status) {
    const Json scrub =
        PMFUSE_TRY(ask_for_json(asked.path, {asked.stop ? kStopScrubCommand : kStartScrubCommand}));
    if (!asked.in_background && scrub.at("state") == "running") PMFUSE_TRY(await_scrub(asked.path));
  }
  return query_for_json(asked.path, {kScrubStatusCommand, "findings"});
}

int run_scrub(int argc, const char* const* argv) {
  ScrubArguments asked;
  CommandLine line("pmfusectl scrub",
                   "Check all the data and metadata of a mounted pool, and list what is damaged. "
                   "The files stay in use meanwhile.");
  line.flag("--background", asked.in_background, "Start the scrub, and do not wait for it");
  line.flag("--status", asked.only_status, "Show the running or the last scrub, and start none");
  line.flag("--stop", asked.stop, "Stop the running scrub, as Ctrl-C does");
  line.flag("--json", asked.as_json, "Print one JSON object");
  line.required("MOUNTPOINT", asked.path, "Any directory of the mount");
  line.footer("Exits with 4 if something is damaged, and with 1 if the scrub did not finish.");
  if (const auto status = line.parse(argc, argv)) return *status;
  if (asked.in_background ? asked.only_status || asked.stop : asked.only_status && asked.stop) {
    return report_failure({EINVAL, "give only one of --background, --status and --stop"},
                          asked.as_json, 2);
  }

  const Outcome<Json> scrub = scrub_as_asked(asked);
  if (!scrub) return report_failure(scrub.error(), asked.as_json);
  if (asked.as_json) {
    print_answer(*scrub);
  } else if (asked.in_background) {
    fmt::print("The scrub has started; 'pmfusectl scrub --status' shows how far it is\n");
  } else {
    print_scrub(*scrub);
  }
  if (asked.in_background || asked.stop) return 0;
  if (scrub->at("damaged") != 0) return kScrubFoundDamage;
  return asked.only_status || scrub->at("state") == "finished" ? 0 : kScrubIncomplete;
}

const Command kScrub("scrub", "Check all of a mount's data and metadata", run_scrub);

}  // namespace
}  // namespace pmfuse
