#include "verify/crashcheck/crash_injector.h"

#include <fmt/format.h>

#include "base/cpu.h"
#include "verify/crashcheck/observe.h"

namespace pmfuse::crashcheck {

Outcome<> CrashInjector::reset(std::string_view setup, bool checksums) {
  PMFUSE_TRY(pool_.reset(options_.seed, setup, /*at_last_epoch=*/false, checksums));
  medium_.drop(options_.dropped);
  medium_.act_as(1);
  pretend_cpu(0);
  return {};
}

Outcome<> CrashInjector::crash_during(std::string_view what, absl::FunctionRef<Outcome<>()> work,
                                      absl::FunctionRef<Outcome<>(bool returned)> check) {
  const RewindableMedium::Checkpoint start = medium_.save();
  Trace trace;
  trace.record(medium_);
  const Outcome<> done = work();
  medium_.observe({});
  PMFUSE_TRY(within(done, [&] { return fmt::format("While {}:", what); }));
  medium_.rewind(start);
  ++counters_.workloads;

  const ImageBudget budget = options_.soak ? ImageBudget{1024, 700} : ImageBudget{32, 28};
  CacheModel caches(medium_);
  for (std::size_t event = 0;; caches.play(trace, event++)) {
    if (!is_crash_point(trace, event)) continue;
    ++counters_.crash_points;
    const auto check_image = [&] {
      counters_.add_image(medium_.save().content_hash);
      return check(event == trace.size());
    };
    PMFUSE_TRY(within(
        for_each_image(medium_, caches, budget, mix(options_.seed, event), check_image), [&] {
          return fmt::format("While {}, the power is cut {}.", what, describe_point(trace, event));
        }));
    if (event == trace.size()) return {};
  }
}

}  // namespace pmfuse::crashcheck
