// The catalogue of workloads.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "workloads/trial.h"

namespace pmfuse::bench {

struct Workload {
  std::string_view name;
  std::string_view summary;
  void (*run)(Trial&);
};

struct WorkloadGroup {
  std::string_view name;
  std::span<const Workload> workloads;
};

std::span<const Workload> call_workloads();
std::span<const Workload> fxmark_workloads();
std::span<const Workload> filebench_workloads();
std::span<const Workload> granularity_workloads();
std::span<const Workload> coffer_workloads();
std::span<const Workload> path_workloads();
std::span<const Workload> sharing_workloads();
std::vector<WorkloadGroup> workload_groups();

// Runs the workload in a new directory, which is gone afterwards.
std::vector<Measurement> run_workload(const Workload& workload, FileSystem& fs, const Sizes& sizes);

}  // namespace pmfuse::bench
