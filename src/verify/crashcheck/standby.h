// Cuts the power while a clone moves to its standby pages (volume/standby_pages.h).
#pragma once

#include "verify/crashcheck/crashcheck.h"
#include "verify/crashcheck/run_counters.h"

namespace pmfuse::crashcheck {

Outcome<> check_standby_pages(const Options& options, RunCounters& counters);

}  // namespace pmfuse::crashcheck
