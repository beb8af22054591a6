// Which paths lead into a direct coffer. It learns as little as it can, as late as it can: the
// mounts at the first call with a path, a mount's coffers at the first path under it, and it
// attaches at the first path into one. Matching a path takes no lock and no system call.
//
// Only the plain spelling is known. A path that arrives by a symlink or by ".." goes to the kernel.
#pragma once

#include <optional>
#include <string_view>

#include "base/locks.h"
#include "preload/table.h"
#include "preload/tally.h"

namespace pmfuse::preload {

// Where a path starts. Nothing is held, so whoever uses it must check that it is still so.
struct Target {
  // Either a coffer, for a path from its root...
  DirectCoffer* coffer = nullptr;
  // ...or the directory that a slot held.
  const std::atomic<Description*>* slot = nullptr;
  Description* start = nullptr;

  std::string_view path;
};

// Called in the program. Empty if the path is for the kernel, and then the tally has been told why.
std::optional<Target> locate(int directory, const char* path);

// These too may be called anywhere.

void note_new_working_directory();
// Between these libc may change it unseen, so relative paths go to the kernel.
void begin_unseen_walk();
void end_unseen_walk();
// Starts afresh at the next path. Coffers stay attached until their open files are closed.
void discard_atlas();
// For a process whose view of files may no longer be the one that a client assumes. Converts every
// descriptor and detaches, and after `withdraw` never attaches again.
void let_go();
void withdraw(Cause cause);

// For fork. The second is called in the child.
extern Lock atlas_lock;
void forget_atlas();

}  // namespace pmfuse::preload
