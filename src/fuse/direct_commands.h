// The control commands with which a direct client finds its way (direct/shared/protocol.h). They
// are for whoever may be able to open the pool, which the client has yet to prove.
#pragma once

#include "fuse/control.h"

namespace pmfuse {

Outcome<> check_takes_clients(const Request& request);

Outcome<std::string> direct_address(const ControlCall& call);
Outcome<std::string> direct_coffers(const ControlCall& call);

}  // namespace pmfuse
