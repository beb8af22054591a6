// pmfuse: mounts a pool.

#include "base/log.h"
#include "cli/command_line.h"
#include "fuse/background.h"
#include "fuse/daemon.h"
#include "fuse/session/preflight.h"

namespace pmfuse {
namespace {

constexpr int kFailed = 1;
constexpr int kBadUsage = 2;

struct ProgramArguments {
  std::string pool;
  std::string mount_point;
  bool foreground = false;
  std::vector<std::string> option_lists;
};

Outcome<> mount_and_serve(const ProgramArguments& arguments, const DaemonOptions& options) {
  const std::string mount_point =
      PMFUSE_TRY(check_can_mount(arguments.mount_point, options.session));
  std::optional<Background> background;
  if (!arguments.foreground) background = PMFUSE_TRY(Background::fork());
  return run_daemon(arguments.pool, mount_point, options, [&] {
    if (background) background->detach();
  });
}

int report(const Problem& problem, int status) {
  log_line(LogLevel::kError, problem.message);
  return status;
}

int run(int argc, const char* const* argv) {
  ProgramArguments arguments;
  CommandLine line("pmfuse",
                   "Mount a pmfuse pool, and return once the mount is usable. A pool that is "
                   "entirely zero is formatted first.");
  line.required("POOL", arguments.pool, "A devdax device or a file");
  line.required("MOUNTPOINT", arguments.mount_point, "The directory to mount it on");
  line.flag("-f,--foreground", arguments.foreground, "Stay in front, and log to stderr");
  line.option("-o,--options", arguments.option_lists, "Mount options, separated by commas");
  line.footer(kOptionsHelp);
  if (const auto status = line.parse(argc, argv, kBadUsage)) return *status;

  const Outcome<DaemonOptions> options = parse_daemon_options(arguments.option_lists);
  if (!options) return report(options.error(), kBadUsage);
  const Outcome<> served = mount_and_serve(arguments, *options);
  return served ? 0 : report(served.error(), kFailed);
}

}  // namespace
}  // namespace pmfuse

int main(int argc, char** argv) { return pmfuse::run(argc, argv); }
