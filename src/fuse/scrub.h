// The control commands of scrubs and of checksum conversions. control/message.h gives their
// arguments, and volume/scrub/ does the work.
#pragma once

#include "fuse/control.h"

namespace pmfuse {

Outcome<std::string> start_scrub(const ControlCall& call);
Outcome<std::string> stop_scrub(const ControlCall& call);
Outcome<std::string> scrub_status(const ControlCall& call);
Json scrub_as_json(Scrubber& scrubber, bool with_findings);

// For a command that moves files to another coffer. A walk goes coffer by coffer and could miss
// them, so this gives EBUSY if one is running, and no scrub starts while the lock is held.
Outcome<std::unique_lock<std::mutex>> keep_scrubs_away(const ControlCall& call);

// For a coffer whose setting has just been stored.
Outcome<> start_conversion(const ControlCall& call, CofferId id);
Outcome<std::string> conversion_status(const ControlCall& call);

}  // namespace pmfuse
