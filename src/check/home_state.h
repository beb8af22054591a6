// Checking what has a fixed place in a coffer's home: its header and its intent slots.
#pragma once

#include "check/fsck.h"
#include "check/territory.h"

namespace pmfuse {

struct HomeState {
  explicit HomeState(const Territory& territory);

  bool is_clean() const { return unclean_since == kNoEpoch; }
  // True if a mount that did not end cleanly may have stored a latest word in that epoch.
  bool is_unclean_epoch(Epoch stored) const;

  // As they will be after the corrections.
  Epoch epoch = kNoEpoch;
  Epoch unclean_since = kNoEpoch;
  std::uint64_t quota_extents = 0;
  CofferMode mode = CofferMode::kAsync;

  std::map<Offset, std::uint64_t> corrections;
  std::vector<Finding> errors;
};

// The pool's limit on generations, unless that word is damaged.
std::optional<std::uint64_t> read_generation_limit(const Pool& pool);

// Does what a mount would do first, privately unless it may write. Returns the errors that it
// meets, and if it may, marks the coffer as damaged and empties the slots concerned.
std::vector<Finding> replay_intents(const Territory& territory, bool may_write);
// Stores nothing: the sealed intents that have not been carried out.
std::vector<Finding> unfinished_intents(const Territory& territory);

}  // namespace pmfuse
