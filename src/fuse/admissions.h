// Lets a direct client open, through the mount, a file that it already has open by itself, even if
// the mode would now refuse it. POSIX checks permissions only at the first open.
//
// The kernel makes the check, and for a shared inode it asks for the attributes first. So the next
// answer to that one thread says that it owns the inode and may read and write it. This gives away
// nothing, since only a process that can write the whole pool is a client.
#pragma once

#include <fuse_lowlevel.h>

#include <atomic>
#include <deque>
#include <mutex>

#include "engine/types.h"

namespace pmfuse {

class Admissions {
 public:
  void grant(const fuse_ctx& caller, Ino ino);
  // Changes `stat` if the caller has a grant for that inode, and uses the grant up.
  void apply(const fuse_ctx& caller, Stat& stat);

 private:
  struct Grant {
    bool operator==(const Grant&) const = default;

    pid_t thread;
    uid_t uid;
    Ino ino;
  };

  std::atomic<bool> is_empty_{true};
  std::mutex mutex_;
  std::deque<Grant> grants_;
};

}  // namespace pmfuse
