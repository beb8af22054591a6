// How long a mount takes after a crash. This is about pmfuse alone, so it is not a Workload.
#pragma once

#include "systems/system.h"
#include "workloads/trial.h"

namespace pmfuse::bench {

inline constexpr std::string_view kRecovery = "recovery";
inline constexpr std::string_view kRecoverySummary =
    "Mount a pool of --files files after a crash, and create one more (engine and pmfuse only)";

// Fills a new pool, and then crashes and mounts it once for each round.
std::vector<Measurement> measure_recovery(const Testbed& testbed, FrontEnd front_end,
                                          const Sizes& sizes);

}  // namespace pmfuse::bench
