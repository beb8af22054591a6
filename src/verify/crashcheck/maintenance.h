// Power cuts outside file operations, each held to the promise that its code makes.
//
//   format   leaves the old pool, no pool or an empty one; the empty one once it has returned
//   status   the clean mark, the damage mark and the shutdown count last once they are set
//   repair   see repairs.h
//   mapping  see mappings.h
//   map-sums, checksums  see checksum_cases.h
//   snapshot see snapshots.h
#pragma once

#include "verify/crashcheck/crashcheck.h"
#include "verify/crashcheck/run_counters.h"

namespace pmfuse::crashcheck {

std::vector<std::string_view> maintenance_names();
Outcome<> check_maintenance(std::string_view name, const Options& options, RunCounters& counters);

}  // namespace pmfuse::crashcheck
