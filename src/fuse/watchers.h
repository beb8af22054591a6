// Who is watching a mount with inotify or fanotify. The kernel does not tell a FUSE daemon, but
// /proc/PID/fdinfo lists each process's marks.
#pragma once

#include <sys/types.h>

#include <unordered_set>

#include "core/fs/types.h"

namespace pmfuse {

struct Watched {
  bool has(Ino ino) const { return may_be_any || inodes.contains(ino); }

  std::unordered_set<Ino> inodes;
  bool may_be_any = false;
};

// Looks at every descriptor of every process. One that /proc hides counts as watching everything if
// the mount `admits_others`. Otherwise it is taken for another user's, who cannot reach the mount.
Watched find_watched(dev_t device, bool admits_others);

// For the thread behind a request: false only if it is certainly not adding a watch.
bool may_be_adding_watch(pid_t thread);

}  // namespace pmfuse
