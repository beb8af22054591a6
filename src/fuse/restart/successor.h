// The new daemon's side of a restart (restarter.h).
//
// It builds its state while still paused, and meanwhile changes nothing that the handover
// describes. So if it fails, crashes or hangs, it can exec the old program, which reads the same
// handover and goes on. Only commit() gives that way back up.
#pragma once

#include <memory>
#include <optional>

#include "fuse/options.h"
#include "fuse/restart/launch.h"
#include "fuse/restart/state.h"

namespace pmfuse {

struct TakeOverArguments {
  int handover = -1;
  bool is_sloppy = false;
  // Why the new program has given the mount back to this one, or empty if this is the new one.
  std::string failure;
};

// Says why not, if this program could not take the mount on the terms in the handover.
Outcome<> check_can_take_over(const TakeOverArguments& arguments, const Launch& launch,
                              const DaemonOptions& options);

// Only one may be made. Until commit(), no exception may be caught: to unwind would be to unmount.
class Successor {
 public:
  // Starts a pause, and completes `launch` and `options` from the terms.
  Successor(const TakeOverArguments& arguments, Launch& launch, DaemonOptions& options);

  Handover& handover() { return *handover_; }
  std::unique_ptr<MappedMedium> take_pool() { return std::move(medium_); }

  template <class T>
  static T require(Outcome<T> outcome) {
    if (!outcome) give_back(outcome.error().message);
    return unwrap(std::move(outcome));
  }

  // The pause goes on.
  void commit();

 private:
  [[noreturn]] static void give_back(const std::string& reason);

  std::optional<Handover> handover_;
  Terms terms_;
  std::unique_ptr<MappedMedium> medium_;
};

}  // namespace pmfuse
