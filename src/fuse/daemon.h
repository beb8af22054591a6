// A mount's life, from taking the pool's lock to letting it go.
#pragma once

#include <string>

#include <absl/functional/function_ref.h>

#include "base/result.h"
#include "fuse/options.h"
#include "fuse/restart/launch.h"

namespace pmfuse {

// Mounts the pool, calls `on_usable`, and serves until an unmount or a stop signal. On success all
// is durable and the pool is unlocked. Call it before starting any thread.
Outcome<> run_daemon(Launch launch, const DaemonOptions& options,
                     absl::FunctionRef<void()> on_usable);

// The same for a mount that the program before this one has handed over. No exception from it may
// be caught: see restart/successor.h.
struct TakeOverArguments;
Outcome<> take_over_daemon(const TakeOverArguments& arguments, Launch launch,
                           DaemonOptions options);

}  // namespace pmfuse
