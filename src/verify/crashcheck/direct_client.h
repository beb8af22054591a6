// A direct client in the checker's own process: a second engine on the same medium, with its own
// mapping of the shared block. This client calls the daemon where a real client would send a
// message.
//
// A thread cannot be stopped in mid-call, so a kill disconnects the client instead: its mapping
// turns private, and its requests to the daemon fail. The client then finishes its call unseen by
// the daemon, and the checker undoes the stores that the client made to the medium after the kill.
#pragma once

#include "direct/client/client_engine.h"
#include "direct/daemon/shareable_coffer.h"
#include "media/simulated/simulated_medium.h"
#include "verify/crashcheck/caller.h"

namespace pmfuse::crashcheck {

// Who runs the operations of a script.
enum class Callers {
  kDaemon,
  kClient,              // A client, in the direct coffer at kCofferPath.
  kClientBesideDaemon,  // A client, while the daemon has every file open.
};

class DirectClient {
 public:
  // The simulated thread on which the daemon serves the client's requests.
  static constexpr unsigned kDaemonThread = 1U << 31;

  static Outcome<std::unique_ptr<DirectClient>> join(Volume& daemon, SimulatedMedium& medium,
                                                     const MountOptions& options);

  Caller make_caller() const { return {*engine_, kCofferPath, root_}; }
  // Has the daemon hold every file of `tree` until recover_client(), so that no file is freed when
  // it loses its last name.
  Outcome<> have_daemon_hold(const Tree& tree);

  void kill();
  bool is_dead() const { return is_dead_; }
  // Has the daemon take back what the client held, whether the client has died or only left. Fails
  // if a lock stays taken.
  Outcome<> recover_client();

 private:
  class DaemonLink;
  DirectClient(Volume& daemon, SimulatedMedium& medium)
      : daemon_(daemon), medium_(medium), daemon_caller_(daemon) {}
  ShareableCoffer& coffer() { return static_cast<ShareableCoffer&>(daemon_.coffer(root_)); }

  Volume& daemon_;
  SimulatedMedium& medium_;
  Caller daemon_caller_;
  Ino root_ = 0;
  std::unique_ptr<Client> record_;
  std::span<std::byte> block_;
  std::unique_ptr<DaemonService> link_;
  std::unique_ptr<ClientEngine> engine_;
  bool is_dead_ = false;
};

}  // namespace pmfuse::crashcheck
