// Turning a direct descriptor into a true one on the mount, with the same number, offset and flags,
// before a call that only the kernel can make. All the duplicates of it turn together, for good.
#pragma once

#include "base/result.h"
#include "preload/table.h"
#include "preload/tally.h"

namespace pmfuse::preload {

// These three may be called anywhere, with any number. They return false with errno set if a
// descriptor is still a placeholder: there was no number to spare, or the daemon has gone.
bool convert_direct(int fd, Cause cause);
bool convert_all(Cause cause);
// Those that outlive an exec.
bool convert_inheritable();

inline bool convert(int fd, Cause cause) {
  return !is_direct(slot_of(fd)) || convert_direct(fd, cause);
}
// The descriptors that the kernel needs to follow a path: `directory`, or the N of /proc/self/fd/N.
bool convert_for_path(int directory, const char* path);

// Inside the library, under table_lock. `fd` is one of the description's numbers.
Result<> convert_locked(int fd, Description& description, Cause cause);
// Puts true descriptors at its numbers, but leaves its I/O direct. See file_locks.h.
Result<> back_locked(int fd, Description& description);
// A descriptor fit for that, at the lowest free number. The caller closes it.
Result<int> open_backing(Description& description, bool closes_on_exec);

}  // namespace pmfuse::preload
