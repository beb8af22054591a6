#include "crashcheck/workloads/workload.h"

#include <sys/stat.h>

#include <fmt/core.h>

#include "base/check.h"

namespace pmfuse::crashcheck {

Workload in_coffer(Workload workload, std::string_view durability) {
  std::string setup = fmt::format("coffer /k {} 0", durability);
  for (const Action& action : inside("/k", script_of(workload.setup)))
    setup += "; " + to_string(action);
  workload.setup = std::move(setup);
  workload.script = inside("/k", std::move(workload.script));
  workload.pool_bytes += kExtentBytes;
  return workload;
}

Rehearsal Rehearsal::after(std::string_view setup) {
  Rehearsal rehearsal(Tree{1, {{1, File{.mode = S_IFDIR | 0755, .link_count = 2}}}});
  for (const Action& action : script_of(setup)) PMFUSE_CHECK(rehearsal.apply(action));
  return rehearsal;
}

}  // namespace pmfuse::crashcheck
