// Power cuts while checksums come and go. No image may hold a sum that is wrong, since that would
// be a false alarm.
#pragma once

#include "verify/crashcheck/crashcheck.h"
#include "verify/crashcheck/run_counters.h"

namespace pmfuse::crashcheck {

// A mount that changes a map, and its clean unmount (core/alloc/map_sums.h).
Outcome<> check_map_sums(const Options& options, RunCounters& counters);
// Turning a coffer's checksums off, and on again (volume/scrub/conversion.h).
Outcome<> check_conversions(const Options& options, RunCounters& counters);

}  // namespace pmfuse::crashcheck
