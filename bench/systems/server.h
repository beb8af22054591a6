// A FUSE server that runs as a child of this process, and ends with it.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "base/descriptor.h"

namespace pmfuse::bench {

// The program of that name beside this one, or an empty string.
std::string find_sibling(const std::string& name);

class Server {
 public:
  // Runs `command`, which must stay in front, and returns once the mount answers.
  Server(const std::vector<std::string>& command, const std::string& mount_point);
  ~Server() { stop(); }
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  // Returns once it has stopped using the CPU, and so has faulted its pool in.
  void wait_until_idle() const;

 private:
  void wait_for_mount(dev_t unmounted);
  void stop();
  std::string output() const;

  const std::string mount_point_;
  const Descriptor log_;
  pid_t pid_ = 0;
};

}  // namespace pmfuse::bench
