// pmfuse-mmap: times programs that map their files, for the suite `mmap` of bench/run.
//
// It knows nothing of pmfuse, and uses PMDK and LMDB as any program would. That is also why it is
// no part of pmfuse-bench, which interposes libpmem to count flushes.
#include <cstring>
#include <fstream>
#include <map>

#include <fmt/format.h>

#include "mmap/workloads.h"

namespace pmfuse::bench {
namespace {

// The kernel lists a direct mapping under the pool's name, and any other under the file's own.
int count_kernel_mappings(const std::filesystem::path& directory) {
  std::ifstream maps("/proc/self/maps");
  require(maps.is_open(), "/proc/self/maps", errno_text);
  const std::string prefix = " " + (directory / "").string();
  int count = 0;
  for (std::string addresses, permissions, rest;
       maps >> addresses >> permissions && std::getline(maps, rest);) {
    if (permissions.ends_with('s') && rest.find(prefix) != std::string::npos) ++count;
  }
  return count;
}

}  // namespace

void require(bool is_true, std::string_view what, const char* (*why_not)()) {
  if (!is_true) throw std::runtime_error(fmt::format("{}: {}", what, why_not()));
}

const char* errno_text() { return std::strerror(errno); }

void Meter::report(std::string_view name, Timing timing) const {
  fmt::print(R"({{"workload":"{}","operation":"{}","threads":1,"operations":{},"bytes":0,)"
             R"("call_seconds":{},"drain_seconds":0,"kernel_mappings":{}}})"
             "\n",
             workload, name, timing.operations, timing.seconds, count_kernel_mappings(directory));
}

}  // namespace pmfuse::bench

int main(int argc, char** argv) try {
  using namespace pmfuse::bench;
  const std::map<std::string_view, void (*)(const Meter&)> workloads{{"kv", run_key_value},
                                                                     {"tx", run_transactions},
                                                                     {"store", run_stores},
                                                                     {"map", run_map},
                                                                     {"lmdb", run_lmdb}};
  constexpr long kMebibytesMax = 1 << 24;
  const long mebibytes = argc == 5 ? std::strtol(argv[3], nullptr, 10) : 0;
  if (mebibytes <= 0 || mebibytes > kMebibytesMax || !workloads.contains(argv[1])) {
    fmt::print(stderr, "Usage: pmfuse-mmap kv|tx|store|map|lmdb DIRECTORY MEBIBYTES SECONDS\n");
    return 2;
  }
  workloads.at(argv[1])({.workload = argv[1],
                         .directory = std::filesystem::canonical(argv[2]),
                         .bytes = static_cast<std::uint64_t>(mebibytes) << 20,
                         .seconds = std::strtod(argv[4], nullptr)});
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "pmfuse-mmap: {}\n", error.what());
  return 1;
}
