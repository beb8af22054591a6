// Giving a coffer's extents back to the pool. One that is wholly free goes back as it is. A sparse
// one, the victim, is first emptied:
//
//   isolate   The allocator hands out no more of it, unless a writer has nowhere else to go.
//   move      Its live pages go to other extents, through ordinary records (engine/relocate.h).
//   drain     The records are durable, and so its map is empty on the medium.
//   release   The extent table calls it free (alloc/extent_table.h).
//
// Only the last step is new to the durable view, and a crash before it leaves an empty extent.
// Nothing is cleaned until reclaim has finished: a map may name a leaked inode as an owner.
//
// A coffer's cleaning lock is held for a step. Its holder waits for nothing but the persister, so
// it may be taken with any inode locked.
#pragma once

#include "engine/coffer.h"

namespace pmfuse {

// One run over one coffer.
class Cleaning {
 public:
  explicit Cleaning(VictimPolicy policy) : policy_(policy) {}

  // Gives back the extents that are wholly free, or if there are none, works on one victim. Returns
  // false if there was nothing left to do.
  bool step(Coffer& coffer, bool may_move = true);

  const Compaction& done() const { return done_; }
  bool met_busy_file() const { return met_busy_file_; }

 private:
  bool release_free_extents(Coffer& coffer);
  void empty_victim(Coffer& coffer, std::uint32_t extent);

  const VictimPolicy policy_;
  std::vector<std::uint32_t> skipped_;  // Victims that could not be emptied.
  Compaction done_{};
  bool met_busy_file_ = false;
};

// Gives back all that it can, until the coffer has no more than `extents`.
void shrink_coffer(Coffer& coffer, std::uint64_t extents);

// Has some coffer other than `needy`, which may be null, give back an extent. False if none can.
// The caller may hold inode locks of `needy`.
bool make_room(Coffers& coffers, Coffer* needy);

// The pages that the other coffers could give back to this one without moving anything.
std::uint64_t spare_pages_for(Coffer& coffer);

}  // namespace pmfuse
