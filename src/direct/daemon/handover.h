// Passes the memory that the daemon shares with its clients to the next daemon (base/handover.h).
//
// Clients are between calls meanwhile, and hold no lock. Their pins stay in the shared blocks,
// their sockets stay open, and the next daemon takes the same place in each. If there is no client,
// it makes its blocks afresh, and so may lay them out differently.
#pragma once

#include "volume/handover.h"

namespace pmfuse {

// For a frozen volume.
Outcome<> hand_over_shared_blocks(Handover& handover, Volume& volume, bool has_clients);
// For take_over_volume().
MakeCofferFactory take_over_shared_blocks(Handover& handover);

}  // namespace pmfuse
