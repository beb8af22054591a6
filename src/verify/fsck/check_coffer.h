// Checking one coffer and planning its repair. Nothing here writes to the pool.
#pragma once

#include "verify/fsck/checking/home_state.h"
#include "verify/fsck/checking/progress.h"
#include "verify/fsck/planning/plan.h"

namespace pmfuse {

struct CheckResult {
  CofferScope scope;
  HomeState state;
  ClaimedMaps claims;  // The maps that the coffer should have. A repair allocates from the rest.
  RepairPlan plan;
  std::vector<Finding> errors;
  // Bad pages of file data, and those that fail their checksums. No repair helps them, and they
  // keep no repair from running.
  std::vector<Finding> lost_data;
  std::vector<FoundGate> gates;
  std::set<std::uint32_t> foreign_extents;  // Where the pointers that leave the scope lead.
  std::uint64_t generation_max = 0;
  std::uint64_t reclaimable_bytes = 0;
  bool has_provisional_pages = false;
  FsckUsage usage;
};

enum class CheckDepth {
  kReachable,  // Only what pointers lead to.
  kSalvage,    // After damage, also what is allocated but unreachable.
};

// Committed intents must have been replayed.
CheckResult check_coffer(const CofferScope& scope, const ChildCoffers& children, CheckDepth depth,
                         ProgressCounter& progress);

}  // namespace pmfuse
