// pmfusectl explain: runs a script (crashcheck/script/) on the real engine over the simulated
// medium, and shows what happened to the medium, and what a power cut could have left at each
// point.
//
//   limits.h    says which scripts fit       symbol_map.h   gives each object a name
//   runner.h    runs the script              listing.h      puts a tree on one line
//   caches.h    replays the engine's events  wording.h      puts events and records into words
//   cuts.h      mounts the crash images      drawing.h      turns the two views into boxes
//   allowed.h   covers all other schedules   explanation.h  is the result
#pragma once

#include "media/simulated/simulated_medium.h"
#include "verify/crashcheck/script/parser.h"
#include "verify/explain/explanation.h"
#include "volume/volume.h"

namespace pmfuse::explain {

struct Options {
  // Flushes or fences at this site are left out of the replay; the engine never knows.
  Site dropped;
  // The backlog is long enough for any script, so only the script decides what is persisted.
  MountOptions mount{.commit = CommitMode::kOrdered, .backlog_records = 256, .cpus = 1};
};

// Fails, naming the line, if a step is refused. The call takes over the log and the thread's CPU
// number until it returns.
Outcome<Explanation> explain_script(const crashcheck::ParsedScript& script,
                                    const Options& options = {});

std::string to_text(const Explanation& explanation, bool with_colour = false);
std::string to_json(const Explanation& explanation);
// One page that needs no other file.
std::string to_html(const Explanation& explanation);

}  // namespace pmfuse::explain
