// Which CPUs are near a pool's memory, by what sysfs says of the NUMA nodes. Each `root` is put in
// front of /sys, and is empty except in tests.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "base/affinity.h"

namespace pmfuse {

std::set<unsigned> online_numa_nodes(const std::string& root = "");

// For each of `nodes`, its CPUs that are `allowed`. A node that has only memory, as PM and CXL
// often do, gets those of the nodes with CPUs that are nearest to it. No list is empty, and no two
// are the same. There is none if all of the machine's CPUs are on one node.
std::vector<CpuList> cpus_near(const std::set<unsigned>& nodes, const CpuList& allowed,
                               const std::string& root = "");

}  // namespace pmfuse
