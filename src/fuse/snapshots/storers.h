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

// True if the process has the file open for writing, or has a shared mapping that allows stores.
bool may_come_to_store(pid_t process, dev_t device, Ino ino);
// This one never waits.
std::set<pid_t> children_of(const std::set<pid_t>& processes);

}  // namespace pmfuse
