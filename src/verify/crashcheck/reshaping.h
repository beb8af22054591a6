// Cuts the power while a directory becomes a coffer, or a coffer a directory. Every file must stay
// as it is, the change must be whole or absent, and reclaim must find all that has leaked. A
// read-only mount and a repair must agree with a mount, and the power is also cut during that.
#pragma once

#include <functional>

#include "verify/crashcheck/crashcheck.h"
#include "verify/crashcheck/run_counters.h"
#include "volume/volume.h"

namespace pmfuse::crashcheck {

// Has one of each thing that /p/d could lose on the way, and the coffer /p/d/e/k. That directory
// must exist.
extern const std::string_view kReshapedTree;

struct Reshaping {
  std::string_view what;
  std::string setup;
  bool is_parent_shared;
  // Changes the entry "d" of that directory, which is /p.
  std::function<Outcome<>(Volume&, Ino)> change;
};

Outcome<> check_reshaping(const Reshaping& reshaping, const Options& options,
                          RunCounters& counters);

}  // namespace pmfuse::crashcheck
