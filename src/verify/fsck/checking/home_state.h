// Checking what has a fixed place in a coffer's home: its header and its intent slots.
#pragma once

#include "verify/fsck/fsck.h"
#include "verify/fsck/reading/scope.h"

namespace pmfuse {

struct HomeState {
  explicit HomeState(const CofferScope& scope);

  bool is_clean() const { return unclean_since == kNoEpoch; }
  bool has(Feature feature) const { return (features & static_cast<std::uint64_t>(feature)) != 0; }
  // True if a mount that did not end cleanly may have stored a latest word in that epoch.
  bool is_unclean_epoch(Epoch stored) const;

  // The header's values as they will be after the corrections.
  Epoch epoch = kNoEpoch;
  Epoch unclean_since = kNoEpoch;
  std::uint64_t quota_extents = 0;
  CofferMode mode = CofferMode::kAsync;
  std::uint64_t features = 0;

  std::map<Offset, std::uint64_t> corrections;
  std::vector<Finding> errors;
};

// The pool's limit on generations, unless that word is damaged.
std::optional<std::uint64_t> read_generation_limit(const Pool& pool);

// Does what a mount would do first, in private extents unless `may_write` is set. Returns the
// errors met. With `may_write`, an error also marks the coffer as damaged and empties the slots
// concerned.
std::vector<Finding> replay_intents(const CofferScope& scope, bool may_write);
// Stores nothing: the committed intents that have not been carried out.
std::vector<Finding> unfinished_intents(const CofferScope& scope);

}  // namespace pmfuse
