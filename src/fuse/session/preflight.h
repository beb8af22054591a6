// What can be known about a mount before trying it. A daemon asks first, so that a mount that is
// bound to fail creates and formats nothing.
#pragma once

#include <string>

#include "base/result.h"
#include "fuse/session/options.h"

namespace pmfuse {

// Returns the mount point's canonical path, if this process may mount there with these options.
Outcome<std::string> check_can_mount(const std::string& mount_point, const SessionOptions& options);

}  // namespace pmfuse
