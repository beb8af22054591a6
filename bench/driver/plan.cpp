#include "driver/plan.h"

#include <strings.h>
#include <sys/stat.h>

#include <algorithm>
#include <charconv>

#include <fmt/format.h>

#include "base/sizes.h"
#include "driver/ageing.h"
#include "driver/recovery.h"
#include "tools/cli/command_line.h"

namespace pmfuse::bench {
namespace {

constexpr unsigned kThreadsMax = 1024;

using Words = std::vector<std::string>;

// The arguments that need more than CommandLine's conversions.
struct Arguments {
  Words workloads;
  Words systems;
  Words directories;
  Words threads;
  std::string data_size = "64M";
  std::string block_size = "4K";
  std::string pool_size = "1G";
  std::string checksums = "on";
  double seconds = 1;
  std::uint64_t flush_delay_ns = 0;
  bool list = false;
};

void require(bool condition, const std::string& message) {
  if (!condition) throw Failure(message);
}

Words split_at_commas(const Words& lists) {
  Words words;
  for (const std::string& list : lists) {
    for (std::size_t start = 0; start <= list.size(); start += words.back().size() + 1)
      words.push_back(list.substr(start, list.find(',', start) - start));
  }
  return words;
}

void add_workloads(Plan& plan, const std::string& name) {
  const auto is_named = [&](std::string_view other) {
    return strcasecmp(name.c_str(), std::string(other).c_str()) == 0;
  };
  const std::size_t before = plan.workloads.size();
  for (const WorkloadGroup& group : workload_groups()) {
    for (const Workload& workload : group.workloads) {
      if (is_named(group.name) || is_named(workload.name)) plan.workloads.push_back(workload);
    }
  }
  plan.recovery = plan.recovery || is_named(kRecovery);
  plan.ageing = plan.ageing || is_named(kAgeing);
  require(plan.workloads.size() > before || is_named(kRecovery) || is_named(kAgeing),
          fmt::format("there is no workload '{}'; --list names them", name));
}

System system_for_directory(const std::string& argument) {
  constexpr char kNameLetters[] =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._+-";
  const std::size_t equals = argument.find_first_not_of(kNameLetters);
  require(
      equals != 0 && equals != std::string::npos && argument[equals] == '=',
      fmt::format("--dir {}: give NAME=PATH, with a name of letters, digits and ._+-", argument));
  const std::string path = argument.substr(equals + 1);
  struct stat status {};
  require(stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode),
          fmt::format("--dir {}: '{}' is not a directory", argument, path));
  return directory_system(argument.substr(0, equals), path);
}

void add_systems(Plan& plan, const Arguments& arguments) {
  const std::vector<System> built_in = built_in_systems();
  if (arguments.systems.empty() && arguments.directories.empty()) {
    for (const System& system : built_in) {
      if (arguments.flush_delay_ns == 0 ? system.is_default : system.has_flush_delay)
        plan.systems.push_back(system);
    }
  }
  for (const std::string& name : split_at_commas(arguments.systems)) {
    const auto found = std::ranges::find(built_in, name, &System::name);
    require(found != built_in.end(),
            fmt::format("this build has no system '{}'; --list names them", name));
    plan.systems.push_back(*found);
  }
  for (const std::string& argument : arguments.directories)
    plan.systems.push_back(system_for_directory(argument));

  for (const System& system : plan.systems) {
    require(std::ranges::count(plan.systems, system.name, &System::name) == 1,
            fmt::format("two systems are named '{}'", system.name));
    require(arguments.flush_delay_ns == 0 || system.has_flush_delay,
            fmt::format("--flush-delay cannot slow {}; leave one of them out", system.name));
  }
}

unsigned parse_threads(const std::string& text) {
  unsigned count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  require(error == std::errc() && *end == '\0' && count >= 1 && count <= kThreadsMax,
          fmt::format("--threads {}: give numbers from 1 to {}", text, kThreadsMax));
  return count;
}

std::uint64_t parse_bytes(std::string_view option, const std::string& text) {
  const Outcome<std::uint64_t> bytes = parse_size(text);
  if (!bytes) throw Failure(fmt::format("{}: {}", option, bytes.error().message));
  require(*bytes != 0, fmt::format("{} must not be 0", option));
  return *bytes;
}

void complete(Plan& plan, const Arguments& arguments) {
  for (const std::string& name : arguments.workloads.empty() ? Words{"calls"} : arguments.workloads)
    add_workloads(plan, name);
  add_systems(plan, arguments);
  for (const std::string& text : split_at_commas(arguments.threads))
    plan.thread_counts.push_back(parse_threads(text));
  if (plan.thread_counts.empty()) plan.thread_counts = {1};

  require(plan.repeats != 0 && plan.sizes.rounds != 0, "--repeats and --rounds must not be 0");
  require(arguments.seconds > 0 && arguments.seconds <= 86400,
          "--seconds must be above 0, and at most a day");
  require(arguments.flush_delay_ns <= 1'000'000, "--flush-delay must be at most 1000000");
  require(arguments.checksums == "on" || arguments.checksums == "off",
          fmt::format("--checksums {}: give on or off", arguments.checksums));
  plan.testbed.checksums = arguments.checksums == "on";
  plan.sizes.time_limit = std::chrono::duration<double>(arguments.seconds);
  plan.sizes.data_bytes = parse_bytes("--data", arguments.data_size);
  plan.sizes.block_bytes = parse_bytes("--block", arguments.block_size);
  plan.testbed.pool_bytes = parse_bytes("--pool-size", arguments.pool_size);
  plan.testbed.flush_delay = std::chrono::nanoseconds(arguments.flush_delay_ns);
  plan.testbed.data_bytes = plan.sizes.data_bytes;
  plan.testbed.threads = std::ranges::max(plan.thread_counts);
  must(parse_daemon_options(plan.testbed.mount_options));
}

void print_catalogue() {
  for (const WorkloadGroup& group : workload_groups()) {
    fmt::print("Workloads of the group '{}':\n", group.name);
    for (const Workload& workload : group.workloads)
      fmt::print("  {:19}{}\n", workload.name, workload.summary);
  }
  fmt::print("Other workloads:\n  {:19}{}\n", kRecovery, kRecoverySummary);
  fmt::print("  {:19}{}\nSystems:\n", kAgeing, kAgeingSummary);
  for (const System& system : built_in_systems())
    fmt::print("  {:19}{}{}\n", system.name, system.summary, system.is_default ? " (default)" : "");
}

}  // namespace

std::variant<Plan, int> parse_plan(int argc, const char* const* argv) {
  Plan plan;
  Arguments arguments;
  CommandLine line("pmfuse-bench",
                   "Time file operations on pmfuse, in process and through its mount, beside other "
                   "file systems. They take turns, and the table shows medians.");
  line.option("WORKLOAD", arguments.workloads, "Workloads or groups of them [calls]");
  line.flag("-l,--list", arguments.list, "List the workloads and the systems");
  line.option("-s,--system", arguments.systems, "Systems to run, separated by commas");
  line.option("--dir", arguments.directories, "NAME=PATH: run in this directory; may be repeated");
  line.option("-o,--options", plan.testbed.mount_options,
              "Mount options for the engine, the daemon and the floor");
  line.option("-t,--threads", arguments.threads, "Thread counts, separated by commas [1]");
  line.option("--files", plan.sizes.files, "Files, for all threads together [10000]");
  line.option("--data", arguments.data_size, "File data, for all threads together [64M]");
  line.option("--block", arguments.block_size, "The size of an append, overwrite or read [4K]");
  line.option("--rounds", plan.sizes.rounds, "Passes over the files or the data in a turn [3]");
  line.option("--seconds", arguments.seconds, "For workloads that run against the clock [1]");
  line.option("--repeats", plan.repeats, "Turns for each system [3]");
  line.option("--flush-delay", arguments.flush_delay_ns, "Nanoseconds to add to each line flushed");
  line.option("--pool-size", arguments.pool_size, "The size of the pool made in /dev/shm [1G]");
  line.option("--checksums", arguments.checksums,
              "Whether the pool checks file data: on or off [on]");
  line.option("--scratch-pool", plan.testbed.scratch_pool,
              "Use this devdax device or file instead, and DESTROY what it holds");
  line.flag("--latency", plan.sizes.latency, "Time each call, and show the distribution");
  line.flag("--details", plan.details, "Also show flushes, fences, and times without the drain");
  line.flag("--json", plan.json, "Print each measurement as a line of JSON");
  if (const auto status = line.parse(argc, argv, kBadUsage)) return *status;
  if (arguments.list) {
    print_catalogue();
    return 0;
  }
  try {
    complete(plan, arguments);
  } catch (const Failure& failure) {
    fmt::print(stderr, "pmfuse-bench: {}\n", failure.what());
    return kBadUsage;
  }
  return plan;
}

}  // namespace pmfuse::bench
