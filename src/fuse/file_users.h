// The processes that have opened or read a writable file. FUSE reports no mmap and no fork, so the
// daemon asks /proc about these to learn who may be storing to the file's pages.
#pragma once

#include <mutex>
#include <vector>

#include "base/helper_threads.h"
#include "core/fs/types.h"

namespace pmfuse {

class Handover;

// The processes that have part of a file mapped for writing.
struct Mappers {
  std::vector<pid_t> processes;
  bool has_unseen = false;  // /proc did not tell about some, or not in time.

  bool may_exist() const { return !processes.empty() || has_unseen; }
};

class FileUsers {
 public:
  void add(pid_t thread);
  std::vector<pid_t> processes() const;

  // Then the file is open only in processes that have inherited it, which are unknown.
  bool have_ended() const;
  // True if /proc shows neither the mappings nor the descriptors of one of them.
  bool has_hidden() const;
  // True if one of them has any file open with O_DIRECT.
  bool may_use_direct_io() const;
  // Reading a process's mappings waits for its page faults, which may be waiting for the caller. So
  // a helper does it, and is given up on after a while.
  Mappers mappers(HelperThreads& helpers, dev_t device, Ino ino, FileRange range) const;
  // Those that are waiting in munmap.
  std::vector<pid_t> unmappers() const;

  void carry(Handover& handover);

 private:
  mutable std::mutex mutex_;  // Guards the list. A leaf.
  std::vector<pid_t> processes_;
};

}  // namespace pmfuse
