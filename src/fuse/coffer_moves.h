// Keeps a file that is being moved from one coffer to another whole in one of them.
//
// mv copies the file and then removes the original, and nothing orders records of different
// coffers. So before a process removes a name, the other coffers in which it has made names or
// opened files for writing are persisted. The rename that mv tries first is no guide: between bind
// mounts it never gets here.
#pragma once

#include <sys/types.h>

#include <ctime>
#include <mutex>
#include <unordered_map>

#include <absl/container/inlined_vector.h>

#include "volume/volume.h"

namespace pmfuse {

class Handover;

class CofferMoves {
 public:
  explicit CofferMoves(Volume& engine) : engine_(engine) {}

  // Call each before the change.
  void note_destination(pid_t thread, Ino ino);
  Result<> prepare_removal(pid_t thread, Ino directory);

  void carry(Handover& handover);

 private:
  struct Destination {
    CofferId coffer;
    std::time_t last_used;
  };
  using Destinations = absl::InlinedVector<Destination, 2>;
  struct Process {
    Destinations destinations;
    // One thread may be copying while another removes, so its destinations are never forgotten.
    bool has_threads = false;
  };

  Volume& engine_;
  std::mutex mutex_;  // Never held across a call that may wait.
  std::unordered_map<pid_t, Process> processes_;
  std::size_t prune_at_ = 0;  // The size at which to look for processes that have ended.
};

}  // namespace pmfuse
