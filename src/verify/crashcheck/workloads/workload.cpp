#include "verify/crashcheck/workloads/workload.h"

#include <algorithm>

#include <fmt/format.h>

namespace pmfuse::crashcheck {

std::vector<Workload> in_direct_coffer(const Workload& workload) {
  Workload moved = workload;
  moved.setup = fmt::format("coffer {} direct 0", kCofferPath);
  for (const Action& action : inside(kCofferPath, script_of(workload.setup)))
    moved.setup += "; " + to_string(action);
  moved.script = inside(kCofferPath, workload.script);
  moved.pool_bytes += kExtentBytes;
  std::vector<Workload> workloads(2, moved);
  workloads[0].mode = Mode::kAsync;
  workloads[1].mode = Mode::kPaged;
  // Only without checksums is a paged pool overwritten in place.
  workloads[1].checksums = workload.checksums.value_or(false);
  // A paged pool differs only in who flushes file data, so the paged workload gets less effort.
  Effort& effort = workloads[1].effort;
  effort = {{effort.images.few / 4, effort.images.samples / 4},
            effort.recut_one_in * 4,
            effort.kill_one_in * 4,
            effort.deaths / 4,
            effort.cut_after_death_one_in};
  return workloads;
}

std::vector<Workload> by_direct_client(const Workload& workload) {
  std::vector<Workload> workloads = in_direct_coffer(workload);
  // Whether the daemon holds the files matters only to a file that loses its last name.
  const bool removes = std::ranges::any_of(workload.script, [](const Action& action) {
    return action.verb >= Verb::kUnlink && action.verb <= Verb::kRename;
  });
  for (Workload& one : workloads) {
    one.callers = Callers::kClient;
    // No data is moved in a coffer that has a client.
    std::erase_if(one.script, [](const Action& action) { return action.verb == Verb::kMove; });
  }
  if (removes)
    workloads.emplace_back(Workload(workloads[0])).callers = Callers::kClientBesideDaemon;
  return workloads;
}

}  // namespace pmfuse::crashcheck
