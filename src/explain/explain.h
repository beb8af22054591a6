// pmfusectl explain: runs a script on the real engine over the simulated medium, and tells what
// happened to the medium, and what a power cut could have left at each point.
//
//   script.h    parses the script            atlas.h     gives each object a name
//   runner.h    runs it, beside the oracle   wording.h   puts events and records into words
//   caches.h    replays the engine's events  drawing.h   turns the two views into boxes
//   cuts.h      mounts the crash images      story.h     is the result
#pragma once

#include "explain/script.h"
#include "explain/story.h"
#include "media/simulated/simulated_medium.h"

namespace pmfuse::explain {

// Flushes or fences at `dropped` are left out of the replay; the engine never knows. Fails, naming
// the line, if a step is refused. It takes over the log and the thread's CPU number while it runs.
Outcome<Story> tell(const Script& script, Site dropped = {});

std::string to_text(const Story& story, bool with_colour = false);
std::string to_json(const Story& story);
// One page that needs no other file.
std::string to_html(const Story& story);

}  // namespace pmfuse::explain
