// The control commands on snapshots. control/message.h gives their arguments.
//
// They change names without the kernel's knowledge, so each must also put its caches right.
#pragma once

#include "fuse/control.h"

namespace pmfuse {

Outcome<std::string> serve_create_snapshot(const ControlCall& call);
Outcome<std::string> serve_snapshot_progress(const ControlCall& call);
Outcome<std::string> serve_list_snapshots(const ControlCall& call);
Outcome<std::string> serve_delete_snapshot(const ControlCall& call);
Outcome<std::string> serve_place(const ControlCall& call);

}  // namespace pmfuse
