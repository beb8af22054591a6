// The mount table: which paths lead into a coffer. The table is filled as late as possible, since a
// process that makes few calls is quicker without it. The mounts are read after some calls with a
// path. After some more under one mount, its coffers are listed and the one in use is attached.
// From then on, matching a path takes no lock.
//
// Paths are matched as text. A path that reaches a mount by a symlink or by ".." goes to the
// kernel.
#pragma once

#include <sys/stat.h>

#include <climits>
#include <optional>
#include <string_view>

#include "base/locks.h"
#include "direct/preload/call_stats.h"
#include "direct/preload/descriptor_table.h"

namespace pmfuse::preload {

// Where a path starts. A Target holds no lock and no reference, so another thread may close the
// directory or detach the coffer at any time. TargetGuard, in route.cpp, checks for that.
struct Target {
  // Either the coffer, for a path from its root...
  DirectCoffer* coffer = nullptr;
  // ...or a slot of the descriptor table, and the open directory that was in that slot.
  const std::atomic<Description*>* slot = nullptr;
  Description* start = nullptr;

  std::string_view path;
};

// Call outside any ReentryGuard. Returns nothing if the kernel must make the call, and counts the
// reason.
std::optional<Target> locate(int directory, const char* path);

// Where a descriptor of the kernel's leads.
struct FoundPlace {
  DirectCoffer* coffer = nullptr;
  std::array<char, PATH_MAX> buffer;
  std::string_view path;      // From the coffer's root, in the buffer.
  bool may_be_later = false;  // With no coffer: it is too early to attach.
};
void locate_descriptor(int fd, bool is_worth_attaching, FoundPlace& place);
// Opens that place, if it is the inode that the kernel has described, and otherwise returns null.
// Needs a ReentryGuard and descriptor_table_lock.
Description* open_in_coffer(DirectCoffer& coffer, std::string_view path, const struct statx& status,
                            int flags);

// The functions below take their own guard where they need one, so call them from program code too.

void note_new_working_directory();
// Starts the count of calls again. A shell or make, whose time goes into starting children, would
// gain nothing by attaching, and each child would cost it conversions.
void note_new_child();
// Between these two calls libc may change the working directory without passing a wrapper, as nftw
// does, so relative paths go to the kernel.
void begin_libc_walk();
void end_libc_walk();
// Empties the table, which the next path fills again. A coffer stays attached until its open files
// are closed.
void discard_mount_table();
// For a process whose ids, limits or mounts are changing, so that direct calls might no longer
// behave as the kernel's would. Both functions convert every descriptor and detach. After
// detach_all() the process may attach again; after disable_direct_access() it never does.
void detach_all();
void disable_direct_access(ConversionCause cause);

// Guards changes to the table, and is held across a fork. The child then calls
// forget_mount_table().
extern Lock mount_table_lock;
void forget_mount_table();

}  // namespace pmfuse::preload
