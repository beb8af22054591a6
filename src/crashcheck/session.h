// One life of the engine, from mount to unmount, with nothing going wrong. It leaves a trace of
// every store, flush and fence, and the history by which a crash anywhere in it is judged.
//
// Each action runs as a thread of its own, on another CPU than the last, so that no fence can make
// up for one that an earlier caller left out.
#pragma once

#include "crashcheck/direct_client.h"
#include "crashcheck/observe.h"
#include "media/simulated/cache_model.h"

namespace pmfuse::crashcheck {

struct Session {
  // The mount is moment 0, the actions follow, and then comes the unmount.
  static constexpr Moment kMounting = 0;

  Script script;
  History history;
  Trace trace;
  std::vector<std::size_t> moment_ends;  // How long the trace was after each moment.
  bool follows_client = false;  // Moment 0 is no mount, but the recovery from a client's death.

  // The moment of an event. The end of the trace is the moment after the unmount.
  Moment moment_of(std::size_t event) const;
  // The script up to a moment, a line for each action.
  std::string describe(Moment moment) const;
};

// The client, if any, ends first.
struct Daemon {
  Mount engine;
  std::unique_ptr<DirectClient> client;
};

struct SessionOptions {
  MountOptions mount;
  Callers callers = Callers::kDaemon;
  std::uint64_t first_serial = 0;  // Decides the data that is written, and the time.
  // Fail if space runs short, or if the cleaner is called and finds nothing to do. A script that
  // was written to reach some code would otherwise pass without reaching it.
  bool must_go_to_plan = false;
};

// Runs `session.script` on a pool that holds `start`, and fills in the rest of `session`. Fails if
// the engine and the model disagree, or if an fsync persists more than it may. Given a daemon
// whose client has died, it carries on with that one rather than mount.
Outcome<> run(Session& session, SimulatedMedium& medium, const Tree& start,
              const SessionOptions& options, Daemon daemon = {});

// The same, but the client is killed just after one of its own events, where the trace ends. The
// medium is left with junk in it: it must be given the stores of the trace before the daemon goes
// on.
Outcome<Daemon> run_until_client_dies(Session& session, SimulatedMedium& medium, const Tree& start,
                                      const SessionOptions& options, std::size_t event);

}  // namespace pmfuse::crashcheck
