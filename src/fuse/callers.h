// What /proc tells of the doings of the thread behind a request. credentials.h has who it is.
#pragma once

#include <sys/types.h>

#include <array>
#include <chrono>
#include <optional>
#include <vector>

#include "core/fs/types.h"

namespace pmfuse {

// The id of the thread's process, or its own if /proc does not tell. It is quick.
pid_t process_of(pid_t thread);

// A shared mapping of a file that allows stores.
struct WritableMapping {
  std::uint64_t address;
  FileRange range;
};

// Nothing if the thread is out of sight. This can wait for the end of a page fault in that process,
// so a handler of READ calls it on a helper thread.
std::optional<std::vector<WritableMapping>> writable_mappings(pid_t thread, dev_t device, Ino ino);

// True if its process has a file open with O_DIRECT.
bool has_direct_descriptor(pid_t thread);

// The inode number behind one of its descriptors, or 0 if /proc does not tell.
Ino inode_of_descriptor(pid_t thread, int descriptor);

// True if it may be alive, and /proc shows neither its mappings nor its descriptors.
bool is_hidden(pid_t thread);

// False for 0, which stands for every thread outside the daemon's pid namespace.
bool has_ended(pid_t thread);

struct ThreadState {
  enum Kind { kUnknown, kRunning, kInPageFault, kInSystemCall };

  Kind kind = kUnknown;
  long system_call = 0;
  std::array<std::uint64_t, 6> arguments{};
};

ThreadState state_of_thread(pid_t thread);
// For the thread behind a request. /proc shows its call only once it has gone to sleep for the
// answer, so this waits for that.
ThreadState state_once_asleep(pid_t thread, std::chrono::milliseconds wait_max);
// True if a thread of the process waits in msync or fsync, and so is about to hear of any loss.
bool is_syncing(pid_t process);
// Whether that thread is in one of these system calls. Nothing if /proc does not show it in any.
std::optional<bool> is_in_call(pid_t thread, std::initializer_list<long> calls);

}  // namespace pmfuse
