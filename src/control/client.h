// The caller's side of the control channel. `path` is any directory of a pmfuse mount.
#pragma once

#include <cerrno>
#include <string>

#include "base/result.h"
#include "control/message.h"

namespace pmfuse {

Outcome<std::string> ask_daemon(const std::string& path, const ControlWords& words);
// For a query. It does not wait for a frozen coffer, unless `path` leads through one.
Outcome<std::string> query_daemon(const std::string& path, const ControlWords& words);

// True of the errors of a mount whose daemon has gone. Linux gives ECONNABORTED to the calls that
// were waiting for it then, and ENOTCONN to later ones.
inline bool means_dead_daemon(int error) { return error == ENOTCONN || error == ECONNABORTED; }

// Does what syncfs(2) does on a kernel file system: pushes the kernel's dirty pages to the daemon,
// and has the daemon make everything durable.
Outcome<> sync_mount(const std::string& path);

}  // namespace pmfuse
