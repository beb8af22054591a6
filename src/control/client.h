// The caller's side of the control channel. `path` is any directory of a pmfuse mount.
#pragma once

#include <string>

#include "base/result.h"
#include "control/message.h"

namespace pmfuse {

Outcome<std::string> ask_daemon(const std::string& path, const ControlWords& words);

// Does what syncfs(2) does on a kernel file system: pushes the kernel's dirty pages to the daemon,
// and has the daemon make everything durable.
Outcome<> sync_mount(const std::string& path);

}  // namespace pmfuse
