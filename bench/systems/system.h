// The catalogue of systems that pmfuse-bench can set up by itself.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "systems/testbed.h"

namespace pmfuse::bench {

enum class FrontEnd { kEngine, kDaemon };

struct System {
  std::string name;
  std::string summary;
  // Returns it empty, faulted in and idle. Only one may be started at a time.
  std::function<std::unique_ptr<FileSystem>(const Testbed&)> start;
  bool is_default = false;
  bool has_flush_delay = false;
  std::string only_workload;                 // If it can run no other.
  std::optional<FrontEnd> recovers_through;  // If the recovery benchmark applies.
};

std::vector<System> built_in_systems();
System directory_system(const std::string& name, const std::string& path);

}  // namespace pmfuse::bench
