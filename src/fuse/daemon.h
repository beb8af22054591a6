// A mount's life, from taking the pool's lock to letting it go.
#pragma once

#include <string>

#include <absl/functional/function_ref.h>

#include "base/result.h"
#include "fuse/options.h"

namespace pmfuse {

// Mounts the pool, calls `on_usable`, and serves until an unmount or a stop signal. On success all
// is durable and the pool is unlocked. Call it before starting any thread.
Outcome<> run_daemon(const std::string& pool, const std::string& mount_point,
                     const DaemonOptions& options, absl::FunctionRef<void()> on_usable);

}  // namespace pmfuse
