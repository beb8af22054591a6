// Cuts the power while a snapshot (volume/snapshot/snapshot.h) is taken, and while it is deleted,
// in an async coffer and in a shared one. It must be whole or absent, its source must not change,
// and reclaim must find all that has leaked.
#pragma once

#include "verify/crashcheck/crashcheck.h"
#include "verify/crashcheck/run_counters.h"

namespace pmfuse::crashcheck {

Outcome<> check_snapshots(const Options& options, RunCounters& counters);

}  // namespace pmfuse::crashcheck
