// A direct client in the checker's own process: a second engine on the same medium, with its own
// mapping of the shared block. It calls the daemon where a real one would send a message.
//
// A thread cannot be stopped in mid-call, so a kill cuts it off instead. Its mapping turns private
// and its line to the daemon goes dead. It then finishes its call as a ghost, whose stores to the
// medium the checker takes back.
#pragma once

#include "crashcheck/caller.h"
#include "engine/clients.h"
#include "media/simulated/simulated_medium.h"

namespace pmfuse::crashcheck {

// Who runs the operations of a script.
enum class Callers {
  kDaemon,
  kClient,              // In the direct coffer at kCofferPath.
  kClientBesideDaemon,  // Which has every file open, so that none dies with its last name.
};

class DirectClient {
 public:
  // What the daemon does at the client's request, it does on this thread.
  static constexpr unsigned kDaemonThread = 1U << 31;

  static Outcome<std::unique_ptr<DirectClient>> join(Engine& daemon, SimulatedMedium& medium,
                                                     const MountOptions& options);
  ~DirectClient();

  Caller make_caller() const { return {*engine_, kCofferPath, root_}; }
  // Until take_back().
  Outcome<> have_daemon_hold(const Tree& tree);

  void kill();
  bool is_dead() const { return is_dead_; }
  // The daemon's part, whether the client has died or only left. Fails if a lock stays taken.
  Outcome<> take_back();

 private:
  class Tie;
  DirectClient(Engine& daemon, SimulatedMedium& medium)
      : daemon_(daemon), medium_(medium), bystander_(daemon) {}

  Engine& daemon_;
  SimulatedMedium& medium_;
  Caller bystander_;
  Ino root_ = 0;
  std::unique_ptr<Client> record_;
  std::span<std::byte> block_;
  std::unique_ptr<Engine> engine_;
  bool is_dead_ = false;
};

}  // namespace pmfuse::crashcheck
