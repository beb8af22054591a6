// Every tree that the contract allows between two steps.
//
// In a run of explain nothing is persisted until the script says so, and the crash images show that
// one schedule. On a real mount the persister may take any pending record at any moment. So these
// trees come from the oracle's history (crashcheck/oracle/history.h), and not from the medium: each
// set of pending steps that keeps the order of point 3, with each fate that point 6 allows a write.
#pragma once

#include <cstddef>

#include "verify/crashcheck/oracle/history.h"
#include "verify/explain/explanation.h"
#include "verify/explain/listing.h"

namespace pmfuse::explain {

// Unrelated steps multiply the trees. Beyond this many, Allowed::is_complete is false.
inline constexpr std::size_t kAllowedTreesMax = 64;

// Call this once the last step of `history` has returned, and `lister` has learnt of it.
Allowed find_allowed(const crashcheck::History& history, const Lister& lister);

}  // namespace pmfuse::explain
