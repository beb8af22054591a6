// Gives back the space that a crash, or a dead client, left unreachable, while the pool is in use.
//
// It is mark and sweep. The walk takes one inode at a time under its shared lock, and a large one
// in pieces; alloc/census.h tells how it copes with what changes meanwhile. It also clears the
// latest words that the crash left, so that their epoch can be used again. The sweep frees what the
// maps show and the walk did not reach, through ordinary records.
//
// Nothing is freed once damage has been met, or on a read-only mount: the walk still runs, so that
// a file handle can tell a file from a leaked inode. Unfinished work starts over at the next mount.
#pragma once

#include <atomic>
#include <thread>

#include "engine/engine.h"

namespace pmfuse {

bool has_reclaim_to_do(const Coffer& coffer);
// In one coffer: a bounded piece of the work, which returns false once there is none left, or all.
bool step_reclaim(Coffer& coffer);
void finish_reclaim(Coffer& coffer);

// In every coffer. The progress is the engine's, so several of these may work on it. None may
// outlive the mount.
class Reclaimer {
 public:
  explicit Reclaimer(Engine& engine) : coffers_(engine.coffers()) {}
  ~Reclaimer();

  // Does a bounded piece of the work. Returns false once there is none left.
  bool step();
  void finish();
  // Works on a thread of its own, which also reads the allocation maps ahead of need.
  void start();

 private:
  void in_each_coffer(bool (*step_in)(Coffer&));

  Coffers& coffers_;
  std::atomic<bool> stopping_{false};
  std::thread thread_;
};

}  // namespace pmfuse
