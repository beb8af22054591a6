// What long use does to a pool. This is about pmfuse alone, so it is not a Workload.
#pragma once

#include "systems/system.h"
#include "workloads/trial.h"

namespace pmfuse::bench {

inline constexpr std::string_view kAgeing = "ageing";
inline constexpr std::string_view kAgeingSummary =
    "Churn ten times the pool at 90% full; then fileserver, large files, a coffer (engine only)";

// docs/ageing.md explains each measurement.
std::vector<Measurement> measure_ageing(const Testbed& testbed, const Sizes& sizes);

}  // namespace pmfuse::bench
