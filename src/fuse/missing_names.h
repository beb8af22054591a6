// The names that the kernel has been told are missing, and may remember as such. Before a client
// may add entries to a directory, the kernel must drop them, and it can do that only name by name.
#pragma once

#include <chrono>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include <absl/functional/function_ref.h>

#include "core/fs/types.h"

namespace pmfuse {

class Handover;

class MissingNames {
 public:
  using Names = std::unordered_set<std::string>;
  using IsHeld = absl::FunctionRef<bool(Ino)>;

  // Returns how many seconds the kernel may remember it. Once the table is full that is a short
  // time, after which the name needs no dropping.
  double add(Ino directory, const char* name, IsHeld is_held);
  // For a name that has come to exist.
  void remove(Ino directory, const char* name);
  // For a directory that the kernel has forgotten, and may already have looked up again.
  void forget(Ino directory, IsHeld is_held);
  // Nothing while the kernel may remember names that are not listed.
  std::optional<Names> take(Ino directory);

  void carry(Handover& handover);

 private:
  using Clock = std::chrono::steady_clock;
  struct Directory {
    Names names;
    Clock::time_point unlisted_until;
  };

  std::mutex mutex_;  // A leaf.
  std::unordered_map<Ino, Directory> directories_;
  std::size_t count_ = 0;
  Clock::time_point next_sweep_;
};

}  // namespace pmfuse
