// The command line of pmfuse-bench, checked and turned into what is to be run.
#pragma once

#include <variant>

#include "systems/system.h"
#include "workloads/workload.h"

namespace pmfuse::bench {

inline constexpr int kBadUsage = 2;

struct Plan {
  std::vector<System> systems;
  std::vector<Workload> workloads;
  bool recovery = false;
  bool ageing = false;
  std::vector<unsigned> thread_counts;
  Sizes sizes;
  std::uint64_t repeats = 3;
  TestbedOptions testbed;
  bool json = false;
  bool details = false;
};

// Or the exit status, if the program has already said all that it has to say.
std::variant<Plan, int> parse_plan(int argc, const char* const* argv);

}  // namespace pmfuse::bench
