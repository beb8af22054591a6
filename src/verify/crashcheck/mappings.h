// Cuts the power in each step of a mapped file's life (volume/mapping/mapping.h). The checker plays
// the program too, and stores straight to the file's pages.
#pragma once

#include "verify/crashcheck/crashcheck.h"
#include "verify/crashcheck/run_counters.h"

namespace pmfuse::crashcheck {

struct MappingCase {
  std::uint64_t granule_bytes;  // An extent, as on devdax, or a page.
  bool is_shared;               // In a direct coffer, with its other allocator.
  bool is_clone = false;        // The file shares its pages with another.
};
Outcome<> check_mappings(MappingCase which, const Options& options, RunCounters& counters);

}  // namespace pmfuse::crashcheck
