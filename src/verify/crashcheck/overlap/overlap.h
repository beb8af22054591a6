// Checks calls that overlap: those of a daemon, of its kernel and of several direct clients, on the
// same few names in an ordinary coffer. Meanwhile clients are killed, inodes change hands, and the
// coffer is shared and unshared. Afterwards the power is cut at the fences of that run.
//
// scheduler.h decides who runs, actors.h says what each does, stage.h has what they share, and
// orders.h judges the results.
#pragma once

#include "base/result.h"
#include "media/simulated/simulated_medium.h"

namespace pmfuse::crashcheck {

// Faults that the first client can be given, to show that the check finds them.
enum class ClientFault { kNone, kIgnoresHeldInodes, kIgnoresLocks };

struct OverlapOptions {
  std::uint64_t seed = 1;
  // The power is cut at every fence of a switch of mode, and at one in so many of the others.
  std::uint64_t cut_one_in = 1;
  Site dropped;
  ClientFault fault = ClientFault::kNone;
};

// What the runs have reached, so that a test can tell that they were not idle.
struct OverlapCounts {
  std::uint64_t overlapping_calls = 0;
  std::uint64_t lock_waits = 0;
  std::uint64_t kills = 0;
  std::uint64_t sent_to_mount = 0;
  std::uint64_t leases = 0;
  std::uint64_t cuts_in_share = 0;
  std::uint64_t cuts_in_unshare = 0;
  std::uint64_t images = 0;
  std::uint64_t digest = 0;  // Of every event, with its thread.
};

// One run, which adds to `counts`. A violation names the seed and lists the calls.
Outcome<> check_overlap(const OverlapOptions& options, OverlapCounts& counts);

}  // namespace pmfuse::crashcheck
