// Finding the processes that can change a file with no request to the daemon. Only those that /proc
// shows are found, and looking can wait for their page faults.
#pragma once

#include <sys/types.h>

#include <set>

#include "core/fs/types.h"

namespace pmfuse {

struct StorerSearch {
  dev_t device;                // The mount's.
  std::set<Ino> direct_files;  // Mapped directly, for writing.
  std::set<Ino> cached_files;  // The kernel may have dirty pages of these.
  bool has_writeback_cache;    // Then a descriptor is enough to dirty a page.
};

std::set<pid_t> find_storers(const StorerSearch& search);

// Those, apart from `known`, that could map the file for writing or have done so.
std::set<pid_t> find_possible_storers(dev_t device, Ino ino, const std::set<pid_t>& known);

}  // namespace pmfuse
