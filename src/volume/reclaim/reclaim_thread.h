// Drives the reclaim of every coffer (reclaim.h), by hand or on a thread.
#pragma once

#include <atomic>
#include <thread>

#include "volume/volume.h"

namespace pmfuse {

// Each does a bounded piece of work in the call's coffer, and returns false if there was none.
bool step_reclaim(Call& call);
bool load_one_map(Call& call);

// The progress is each coffer's own, so several of these may work at once. None may outlive the
// mount.
class ReclaimThread {
 public:
  explicit ReclaimThread(Volume& volume) : table_(volume.coffers()) {}
  ~ReclaimThread();

  // Does a bounded piece of the work. Returns false once there is none left.
  bool step();
  void finish();
  // Works on a thread of its own, which also reads the allocation maps ahead of need.
  void start();

 private:
  void in_each_coffer(bool (*step_in)(Call&));

  CofferTable& table_;
  std::atomic<bool> stopping_{false};
  std::thread thread_;
};

}  // namespace pmfuse
