// Makes a snapshot show one instant of what programs see, and not only of what the engine has.
//
// Freezing a coffer stops every call. It does not stop a store to the kernel's page cache, or one
// through a direct mapping. So each attempt must prove that no such store is missing or extra:
//
//   flush     The kernel sends its dirty pages.
//   freeze    Calls wait from here on.
//   sum       The pages that are mapped directly get a checksum.
//   probe     The kernel is asked for dirty pages again, and must have none. This is the instant.
//   copy      The engine makes the tree.
//   sum       The checksum must be the same. Only then does the tree get its name.
//
// A busy program would fail every attempt, so those that can make such stores are paused until the
// end. That only helps an attempt to succeed: the proof holds whoever is missed. Pausing begins
// while the coffer is frozen, when no direct client is in the middle of a call.
#pragma once

#include "fuse/request.h"
#include "volume/snapshot/snapshot.h"

namespace pmfuse {

// Like take_snapshot(). EAGAIN if no attempt succeeds. Only one may run at a time.
Outcome<SnapshotSummary> take_snapshot_of_instant(Request request, Ino directory, Ino parent,
                                                  std::string_view name);

}  // namespace pmfuse
