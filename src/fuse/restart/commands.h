// The control commands of a restart. See control/message.h for their arguments.
#pragma once

#include "fuse/control.h"

namespace pmfuse {

Outcome<std::string> serve_restart(const ControlCall& call);
Outcome<std::string> serve_restart_status(const ControlCall& call);

}  // namespace pmfuse
