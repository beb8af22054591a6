// pmfuse: mounts a pool.

#include <sched.h>

#include <cstdio>
#include <system_error>

#include "base/log.h"
#include "base/memory.h"
#include "format/pool_search.h"
#include "fuse/daemon.h"
#include "fuse/restart/successor.h"
#include "fuse/restart/trial.h"
#include "fuse/session/preflight.h"
#include "media/device/pool_mounts.h"
#include "tools/cli/command_line.h"
#include "tools/pmfuse/background.h"
#include "tools/pmfuse/remount.h"

namespace pmfuse {
namespace {

constexpr int kFailed = 1;
constexpr int kBadUsage = 2;

struct ProgramArguments {
  std::string pool;
  std::string mount_point;
  bool foreground = false;
  bool quiet = false;
  bool sloppy = false;
  bool is_in_fstab = false;
  std::vector<std::string> option_lists;
  std::string record_directory;
  bool persists_newest_first = false;
  // From the daemon before a restart.
  std::string handover;
  bool is_trial = false;
  std::string failure;
};

Launch launch_of(const ProgramArguments& arguments, const std::string& pool,
                 const std::string& mount_point) {
  Launch launch{.program = own_program(),
                .options = arguments.option_lists,
                .pool = pool,
                .mount_point = mount_point};
  if (arguments.foreground) launch.flags.emplace_back("--foreground");
  if (arguments.quiet) launch.flags.emplace_back("--quiet");
  if (arguments.sloppy) launch.flags.emplace_back("--sloppy");
  return launch;
}

Outcome<> take_over(const ProgramArguments& arguments, DaemonOptions options) {
  const TakeOverArguments from{std::atoi(arguments.handover.c_str()), arguments.sloppy,
                               arguments.failure};
  const Launch launch = launch_of(arguments, arguments.pool, arguments.mount_point);
  options.is_in_background = !arguments.foreground;
  if (!arguments.is_trial) {
    if (options.is_in_background) log_to_syslog();
    return take_over_daemon(from, launch, std::move(options));
  }
  PMFUSE_TRY(check_can_take_over(from, launch, options));
  std::fputs(std::string(kTrialPassed).c_str(), stderr);  // The daemon that listens may have ended.
  return {};
}

Outcome<> mount_and_serve(const ProgramArguments& arguments, DaemonOptions options) {
  const std::string pool =
      PMFUSE_TRY(resolve_pool(arguments.pool, real_mount_point(arguments.mount_point)));
  PMFUSE_TRY(check_security_labels(options.session));
  if (options.is_remount)
    return remount_pool(pool, arguments.mount_point, arguments.option_lists, options.session);
  const std::string mount_point =
      PMFUSE_TRY(check_can_mount(arguments.mount_point, options.session, pool));
  options.is_in_background = !arguments.foreground;
  options.record_directory = arguments.record_directory;
  options.persists_newest_first = arguments.persists_newest_first;
  options.marks_source = arguments.is_in_fstab || is_mounted_by_mount_all(mount_point);
  std::optional<Background> background;
  if (!arguments.foreground) background = PMFUSE_TRY(Background::fork());
  PMFUSE_TRY(set_memory_aside());
  // In front, a service manager may have chosen the score. Otherwise it is only the caller's.
  keep_from_oom_killer(/*keeps_chosen_score=*/arguments.foreground);
  return run_daemon(launch_of(arguments, pool, mount_point), options, [&] {
    if (background) background->detach();
  });
}

// Only mounting throws these: a mount that is serving has all that it cannot do without.
Outcome<> mount_within_limits(const ProgramArguments& arguments, const DaemonOptions& options) {
  try {
    return mount_and_serve(arguments, options);
  } catch (const std::bad_alloc&) {
    return out_of_memory();
  } catch (const std::system_error& error) {
    return error.code().value() == EAGAIN ? out_of_threads()
                                          : problem(error.code().value(), error.what());
  }
}

int report(const Problem& problem, int status) {
  log_line(LogLevel::kError, problem.message);
  return status;
}

int run(int argc, const char* const* argv) {
  // Under `pmfusectl run` the library would ask this daemon about its own mount, and wait for ever.
  // It stands aside after any unshare, and this one changes nothing.
  unshare(0);
  fill_standard_streams();
  ProgramArguments arguments;
  CommandLine line("pmfuse",
                   "Mount a pmfuse pool, and return once the mount is usable. A pool that is "
                   "entirely zero is formatted first.");
  line.required("POOL", arguments.pool, "A devdax device, a file, LABEL=NAME or UUID=ID");
  line.required("MOUNTPOINT", arguments.mount_point, "The directory to mount it on");
  line.flag("-f,--foreground", arguments.foreground, "Stay in front, and log to stderr");
  line.option("-o,--options", arguments.option_lists, "Mount options, separated by commas");
  line.flag("-q,--quiet", arguments.quiet, "Print only warnings and errors");
  line.flag("-s,--sloppy", arguments.sloppy, "Ignore unknown mount options");
  line.flag("--in-fstab", arguments.is_in_fstab, "Mount as if /etc/fstab had a line for it");
  line.option("--record", arguments.record_directory,
              "Write a trace into this directory, for pmfusectl crashtest");
  line.flag("--newest-first", arguments.persists_newest_first,
            "Persist unrelated changes in reverse order, for pmfusectl crashtest");
  line.option("--take-over", arguments.handover, "Go on from this handover, for pmfusectl restart");
  line.flag("--trial", arguments.is_trial, "With --take-over: only say whether that would work");
  line.option("--failure", arguments.failure,
              "With --take-over: why the mount has been given back");
  line.footer(kOptionsHelp);
  if (const auto status = line.parse(argc, argv, kBadUsage)) return *status;

  if (arguments.quiet) log_quietly();
  const Outcome<DaemonOptions> options =
      parse_daemon_options(arguments.option_lists, arguments.sloppy);
  if (!options) return report(options.error(), kBadUsage);
  const Outcome<> served = arguments.handover.empty() ? mount_within_limits(arguments, *options)
                                                      : take_over(arguments, *options);
  return served ? 0 : report(served.error(), kFailed);
}

}  // namespace
}  // namespace pmfuse

#ifdef __SANITIZE_THREAD__
// ThreadSanitizer takes all threads to share one table of descriptors. AbortGuard's thread has a
// table of its own, so its descriptors 0 to 3 are not the daemon's.
extern "C" [[gnu::visibility("default")]] const char* __tsan_default_suppressions() {
  return "race:fuse/session/abort_guard.cpp";
}
#endif

int main(int argc, char** argv) { return pmfuse::run(argc, argv); }
