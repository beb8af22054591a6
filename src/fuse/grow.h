// The control command that grows the pool. control/message.h gives its arguments.
#pragma once

#include "fuse/control.h"

namespace pmfuse {

Outcome<std::string> serve_grow(const ControlCall& call);

}  // namespace pmfuse
