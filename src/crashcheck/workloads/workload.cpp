#include "crashcheck/workloads/workload.h"

#include <sys/stat.h>

#include "base/check.h"

namespace pmfuse::crashcheck {

Rehearsal Rehearsal::after(std::string_view setup) {
  Rehearsal rehearsal(Tree{1, {{1, File{.mode = S_IFDIR | 0755, .link_count = 2}}}});
  for (const Action& action : script_of(setup)) PMFUSE_CHECK(rehearsal.apply(action));
  return rehearsal;
}

}  // namespace pmfuse::crashcheck
