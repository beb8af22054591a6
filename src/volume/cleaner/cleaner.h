// Giving a coffer's extents back to the pool. One that is wholly free goes back as it is. A sparse
// one, the victim, is first emptied:
//
//   isolate   The allocator hands out no more of it, unless a writer has nowhere else to go.
//   move      Its live pages go to other extents, through ordinary records (relocate.h).
//   drain     The records are durable, and so its map is empty on the medium.
//   release   The extent table calls it free (core/alloc/extent_table.h).
//
// Only the last step is new to the durable view, and a crash before it leaves an empty extent.
// Nothing is cleaned until reclaim has finished: a map may name a leaked inode as an owner.
//
// A cleaner's lock is held for a step. Its holder waits for nothing but the persister, so it may be
// taken with any inode locked.
#pragma once

#include "core/fs/call.h"
#include "volume/types.h"

namespace pmfuse {

class Coffer;
class Sharers;

// One thread's run of steps over one coffer.
struct CleanerRun {
  VictimPolicy policy = VictimPolicy::kGreedy;
  std::optional<std::uint32_t> only;  // The one extent that may be a victim.
  bool may_move = true;               // If false, only extents that are wholly free go back.
  bool are_clients_halted = false;    // Otherwise nothing moves while there is one.
  Compaction done{};
  bool met_busy_file = false;
  std::vector<std::uint32_t> skipped;  // Victims that could not be emptied.
};

// One coffer's.
class Cleaner {
 public:
  explicit Cleaner(Coffer& coffer);
  ~Cleaner();

  // Gives back the extents that are wholly free, or if there are none, works on one victim, or on
  // the search for the owners of its shared pages (sharers.h). Returns false if there was nothing
  // left to do.
  bool step(Call& call, CleanerRun& run);
  // False if no cleaning could bring the coffer down to `extents`. Moves nothing. What reclaim has
  // yet to find counts as live.
  bool can_shrink_to(std::uint64_t extents);
  // Waits for the step that is under way, and holds back the next.
  std::unique_lock<Lock> pause() { return std::unique_lock(lock_); }

  Sharers& sharers() const { return *sharers_; }

  // Since the mount.
  std::uint64_t moved_pages() const { return moved_pages_; }
  std::uint64_t returned_extents() const { return returned_extents_; }

 private:
  std::optional<std::uint32_t> isolate_victim(const CleanerRun& run);
  bool release_free_extents(CleanerRun& run);
  void empty_victim(Call& call, CleanerRun& run, std::uint32_t extent);

  Coffer& coffer_;
  Lock lock_;
  const std::unique_ptr<Sharers> sharers_;
  std::atomic<std::uint64_t> moved_pages_{0};
  std::atomic<std::uint64_t> returned_extents_{0};
};

// The fewest extents that cleaning could leave a coffer with.
std::uint64_t extents_needed(const Occupancy& occupancy);

}  // namespace pmfuse
