// File locks are kept by the kernel, so that every process sees them.
//
// A lock needs a kernel descriptor of the file, so the descriptor is converted. Its I/O can go on
// directly, by a shadow. But a conversion ends by closing a temporary descriptor of the file, and
// closing any descriptor of a file releases all the process's POSIX locks on it. Hence the rule:
//
//   A process that may hold POSIX locks on a file has no placeholder for it.
//
// Before the first such lock, every description of the file is converted, and the kernel serves
// later opens.
#pragma once

#include <sys/types.h>

#include "base/result.h"
#include "direct/preload/descriptor_table.h"

namespace pmfuse::preload {

enum class LockOwner { kProcess, kDescription };
// Prepares `fd`, which may be any descriptor, for a lock call. If false, errno is set.
bool ready_to_lock(int fd, LockOwner owner);

// The rest needs a ReentryGuard.

// Called when a coffer is attached. A file that is already open may have been locked earlier, even
// before an exec, so every open file on that device counts as possibly locked.
void expect_locks_on_open_files(dev_t device);
// Needs descriptor_table_lock.
bool may_hold_locks(const Description& description);
// Called in the child of a fork, which inherits no POSIX lock.
void forget_locks();

}  // namespace pmfuse::preload
