// Choosing among the images that a power cut could leave.
//
// Between two fences the set of possible images only grows, and so do the promises. So it is enough
// to cut the power just before each fence, and at the end.
#pragma once

#include <absl/functional/function_ref.h>

#include "base/result.h"
#include "media/simulated/cache_model.h"

namespace pmfuse::crashcheck {

struct ImageBudget {
  std::uint64_t few;      // If there are no more images than this, take them all.
  std::uint64_t samples;  // Otherwise take this many.
};

// Makes `medium`, which holds what is durable, each image in turn and calls `check`, which may
// change it. A violation gains a description of its image. Unless there is one, the medium ends as
// it began.
Outcome<> for_each_image(RewindableMedium& medium, const CacheModel& caches, ImageBudget budget,
                         std::uint64_t seed, absl::FunctionRef<Outcome<>()> check);

inline bool is_crash_point(const Trace& trace, std::size_t event) {
  return event == trace.size() || trace.event(event).kind == MediumEvent::kFence;
}

// Such as "before the commit fence (event 31)".
std::string describe_point(const Trace& trace, std::size_t event);

}  // namespace pmfuse::crashcheck
