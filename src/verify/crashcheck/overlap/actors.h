// What each thread of a run does.
//
//   A client   has the coffer shared, attaches and makes calls. If it is killed, it attaches again.
//   The daemon makes calls like those, before, beside and after the clients.
//   The kernel holds an inode, has it leased, ends the lease and forgets the inode.
//   The keeper reclaims what dead clients have left, and unshares the coffer once it has no client.
//
// Looking a path up and acting on the file are two calls, between which anything may happen. So an
// actor acts on a file only through its one handle, and the two directories never move.
#pragma once

#include "verify/crashcheck/overlap/stage.h"

namespace pmfuse::crashcheck {

inline constexpr std::string_view kOverlapSetup =
    "mkdir /a; mkdir /b; create /a/x; append /a/x 5000; create /a/y; append /a/y 40; "
    "link /a/x /b/x";

// Mounts the pool, runs the actors and unmounts. Returns the tree that the daemon saw last.
Outcome<Tree> perform(Stage& stage);

}  // namespace pmfuse::crashcheck
