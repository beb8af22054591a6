// Ends the kernel's connection if the daemon is killed.
//
// The kernel does that by itself once /dev/fuse is closed. But a thread that is asking it to write
// pages back waits for the other threads' answers, cannot be killed meanwhile, and keeps /dev/fuse
// open. So after SIGKILL the daemon and all its callers would hang. The guard is a shell that waits
// for the daemon's end, and then writes to the connection's abort file.
#pragma once

#include <sys/types.h>

#include <future>
#include <thread>

namespace pmfuse {

class AbortGuard {
 public:
  // `connection` is the mount's descriptor of /dev/fuse, and is above 2. Does nothing if that has
  // ended, the abort file is out of reach, or no process can be started.
  AbortGuard(dev_t device, int connection);
  // Aborts the connection, if it is still there.
  ~AbortGuard();
  AbortGuard(const AbortGuard&) = delete;
  AbortGuard& operator=(const AbortGuard&) = delete;

  // Has the destructor leave the connection alone.
  void dismiss() { is_dismissed_ = true; }

 private:
  bool is_dismissed_ = false;
  std::promise<bool> stopping_;  // Gives `is_dismissed_`.
  std::thread thread_;
};

}  // namespace pmfuse
