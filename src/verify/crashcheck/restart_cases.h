// Crashes before, during and after a restart (volume/handover.h). That adds no durable step, but
// the next daemon goes on in the same epoch, with files that have no name and with no reclaim.
#pragma once

#include "verify/crashcheck/crashcheck.h"
#include "verify/crashcheck/run_counters.h"

namespace pmfuse::crashcheck {

Outcome<> check_restarts(const Options& options, RunCounters& counters);

}  // namespace pmfuse::crashcheck
