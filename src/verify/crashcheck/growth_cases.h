// Cutting the power while a pool grows.
#pragma once

#include "verify/crashcheck/crashcheck.h"
#include "verify/crashcheck/run_counters.h"

namespace pmfuse::crashcheck {

// The pool has its old size or its new one, with all of its files and no damage, and can grow
// again.
Outcome<> check_growth(const Options& options, RunCounters& counters);

}  // namespace pmfuse::crashcheck
