// Where the systems under test are set up: a private directory in /dev/shm, and one pool that they
// use in turn, so that all run on the same memory.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "fuse/options.h"
#include "systems/engine_file_system.h"
#include "systems/server.h"

namespace pmfuse::bench {

struct TestbedOptions {
  std::string scratch_pool;  // A device or file to overwrite. If empty, a file is made.
  std::uint64_t pool_bytes = 1 << 30;
  bool checksums = true;
  std::vector<std::string> mount_options;
  std::chrono::nanoseconds flush_delay{0};
  std::uint64_t data_bytes = 0;  // The most that the workloads will write, and on how many threads.
  unsigned threads = 1;
};

class Testbed {
 public:
  explicit Testbed(TestbedOptions testbed_options);
  ~Testbed();
  Testbed(const Testbed&) = delete;
  Testbed& operator=(const Testbed&) = delete;

  const std::string& directory() const { return directory_; }
  std::string mount_point() const { return directory_ + "/mnt"; }
  const std::string& pool() const { return pool_; }

  // Makes the pool an empty pmfuse pool, and returns it.
  std::unique_ptr<MappedMedium> format_pool() const;
  // These two mount the pool as it is.
  std::unique_ptr<EngineFileSystem> mount_engine(bool sync, bool prefault,
                                                 std::optional<CommitMode> commit = {}) const;
  std::unique_ptr<Server> mount_daemon(std::optional<CommitMode> commit = {}) const;
  std::unique_ptr<Server> mount_floor(std::uint64_t copy_bytes) const;

  const TestbedOptions options;

 private:
  std::unique_ptr<Server> serve(const std::string& program, std::vector<std::string> words) const;

  DaemonOptions parsed_;
  std::string directory_ = "/dev/shm/pmfuse-bench-XXXXXX";
  std::string pool_;
};

}  // namespace pmfuse::bench
