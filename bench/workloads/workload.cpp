#include "workloads/workload.h"

#include <unistd.h>

#include <fmt/format.h>

namespace pmfuse::bench {

std::vector<WorkloadGroup> workload_groups() {
  return {{"calls", call_workloads()},
          {"fxmark", fxmark_workloads()},
          {"filebench", filebench_workloads()},
          {"coffers", coffer_workloads()},
          {"paths", path_workloads()},
          {"processes", sharing_workloads()},
          {"granularity", granularity_workloads()}};
}

std::vector<Measurement> run_workload(const Workload& workload, FileSystem& fs,
                                      const Sizes& sizes) {
  const std::string name = fmt::format("pmfuse-bench.{}", getpid());
  fs.mkdir(fs.root(), name);
  std::vector<Measurement> measurements;
  try {
    const Opened top(fs, fs.open_directory(fs.root(), name));
    Trial trial(fs, top, sizes);
    workload.run(trial);
    measurements = trial.take_measurements();
  } catch (...) {
    try {
      remove_tree(fs, fs.root(), name);
    } catch (const Failure&) {  // NOLINT(bugprone-empty-catch): the first failure is the cause.
    }
    throw;
  }
  remove_tree(fs, fs.root(), name);
  return measurements;
}

}  // namespace pmfuse::bench
