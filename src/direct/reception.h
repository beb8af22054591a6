// The daemon's end of the lines to its direct clients (direct/line.h). It plays the kernel's part
// in Treasury: it admits clients, runs their errands, and clears up after those that go.
//
// A client has gone once it no longer maps its coffer's shared block. The daemon can tell, since
// the mapping is what keeps open a file that holds a lock. A socket that hangs up is only a hint:
// a program may close it, or a child may keep it.
//
// Three threads keep the work from waiting for itself. One runs errands, which may wait for a dead
// client's seat. One takes such seats back, and waits for nobody. One reclaims space.
#pragma once

#include <list>
#include <mutex>
#include <thread>

#include "direct/line.h"
#include "direct/pulse.h"
#include "engine/clients.h"
#include "persist/worker.h"

namespace pmfuse {

class Reception {
 public:
  // It must not outlive the mount.
  static Outcome<std::unique_ptr<Reception>> open(Engine& engine, MappedMedium& medium);
  // The clients' new calls fail from here on.
  ~Reception();

  std::uint64_t address() const { return address_; }

 private:
  struct Guest {
    Descriptor socket;
    std::uint64_t nonce;
    std::shared_ptr<Client> client;  // Once admitted.
  };

  Reception(Engine& engine, MappedMedium& medium, Pulse pulse);

  void listen();
  void greet();
  // False if the line is to be closed.
  bool serve(Guest& guest);
  bool admit(Guest& guest, CofferId coffer);
  // Returns true if any client is left.
  bool take_back_departed();
  void reclaim();

  Engine& engine_;
  const int pool_file_;
  const HouseRules rules_;
  Pulse pulse_;
  std::uint64_t address_;
  Descriptor socket_;
  const Descriptor stop_;
  std::list<Guest> guests_;  // Belongs to the listener.

  std::mutex clients_mutex_;
  std::vector<std::shared_ptr<Client>> clients_;

  std::atomic<std::chrono::steady_clock::time_point> reclaim_until_;
  std::optional<Worker> janitor_;
  std::optional<Worker> reaper_;
  std::atomic<bool> heard_hang_up_{false};
  std::thread listener_;
};

}  // namespace pmfuse
