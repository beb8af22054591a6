// The daemon's end of the connections to its direct clients (direct/shared/protocol.h). It plays
// the kernel's part in Treasury: it admits clients, serves their requests, and clears up after
// those that go.
//
// A client has gone once it no longer maps its coffer's shared block. The daemon can tell, since
// the mapping is what keeps open a file that holds a lock. A socket that hangs up is only a hint:
// a program may close it, or a child may keep it.
//
// Several threads keep the work from waiting for itself. The listener serves the quick requests.
// Each slow one, which reads whole coffers or waits for others, gets a thread of its own. One takes
// back what dead clients held, and waits for nobody. One reclaims space, and gives coffers back to
// the asynchronous engine once their clients have left.
#pragma once

#include <list>
#include <mutex>
#include <thread>

#include "base/background_worker.h"
#include "base/helper_threads.h"
#include "direct/daemon/shareable_coffer.h"
#include "direct/shared/daemon_liveness.h"
#include "direct/shared/protocol.h"

namespace pmfuse {

class Handover;

// A LeaseWish, and who made it.
struct LeaseRequest {
  void answer() const { sharing->block.header().clients[client].answer_lease(); }

  LeaseWish wish;
  std::shared_ptr<Sharing> sharing;
  unsigned client;
};

class AttachServer {
 public:
  // What only the mount can do. The first two may not wait.
  struct Hooks {
    std::function<void(LeaseRequest)> on_lease_request;
    std::function<void()> on_departure;
    // A client waits for this in mid-call, with inodes locked, so it must be able to give up.
    std::function<void()> on_lack_of_space;
  };

  // It must not outlive the mount, whose volume must have shareable coffers.
  static Outcome<std::unique_ptr<AttachServer>> open(Volume& volume, MappedMedium& medium,
                                                     Hooks hooks);
  // The same, for the clients of the daemon before a restart. They stay held back.
  static Outcome<std::unique_ptr<AttachServer>> take_over(Handover& handover, Volume& volume,
                                                          MappedMedium& medium, Hooks hooks);
  // The clients' new calls fail from here on.
  ~AttachServer();

  std::uint64_t address() const { return address_; }
  // Clients go on only if they came through the mount with this st_dev.
  void set_mount_device(dev_t device) { mount_device_ = device; }
  // True if a client has a file open for writing.
  bool has_writers();
  // Sees to it that every client, present or to come, can reach a pool of that size, or else names
  // one that cannot. It replaces the size that was last asked for.
  Outcome<> require_reach(std::uint64_t pool_bytes);
  // The daemon's proof goes with its locks when it opens the pool anew. False if it cannot write.
  bool renew_proof() const;

  // For a restart. Keeps clients from starting calls, and waits for those that are running. If one
  // does not end in time, it returns that client's process.
  std::optional<pid_t> hold_clients_back(std::chrono::microseconds patience);
  void let_clients_go();
  // A guest counts as one. A mere connection does not, since any user can make one.
  bool has_clients();
  void hand_over(Handover& handover);

 private:
  struct Connection {
    std::shared_ptr<Descriptor> socket;
    uid_t user;
    std::uint64_t nonce;
    std::shared_ptr<Client> client;  // Once admitted.
    std::unique_ptr<Guest> guest;    // Instead of that.

    bool is_admitted() const { return client || guest; }
  };

  AttachServer(Volume& volume, MappedMedium& medium, DaemonLiveness liveness, Hooks hooks);
  static tl::unexpected<Problem> cannot_listen(int error);
  Outcome<> start();
  void carry(Handover& handover);

  [[nodiscard]] bool watch(int operation, int descriptor, std::uint32_t events, void* tag) const;
  void listen();
  void accept_connection();
  void refuse_connection(int error);
  void limit_unauthenticated();
  void hang_up(const Connection& connection);
  // False if the connection is to be closed.
  bool serve(Connection& connection);
  void answer_slowly(const Connection& connection, std::function<bool(const Descriptor&)> answer);
  bool admit(Connection& connection, CofferId coffer, std::uint64_t wanted_reach);
  // Returns true if any client is left.
  bool recover_departed();
  // Returns true if some coffer is still to be unshared.
  bool tend_coffers(bool is_unmounting);
  bool finish_in(CofferId id, bool (*step)(Call&), std::chrono::milliseconds limit);

  Volume& volume_;
  Hooks hooks_;
  const int pool_file_;
  const ClientConfig rules_;
  DaemonLiveness liveness_;
  std::uint64_t address_;
  Descriptor socket_;
  const Descriptor stop_;
  const Descriptor events_;  // An epoll set.
  std::atomic<dev_t> mount_device_{0};
  std::atomic<bool> has_admitted_{false};  // Among the connections.

  // These belong to the listener, or during a pause to whoever has made it.
  std::list<Connection> connections_;
  Descriptor spare_;  // Closed to make room for a connection that must be refused.
  bool has_logged_refusal_ = false;

  std::mutex clients_mutex_;  // Guards these two.
  std::uint64_t reach_bytes_min_;
  std::vector<std::shared_ptr<Client>> clients_;

  HelperThreads helpers_;
  std::atomic<std::chrono::steady_clock::time_point> reclaim_until_;
  std::optional<BackgroundWorker> reclaim_worker_;
  std::optional<BackgroundWorker> recovery_worker_;
  std::atomic<bool> has_shared_coffers_{false};  // Which are to be unshared.
  std::atomic<bool> heard_hang_up_{false};
  std::thread listener_;
};

}  // namespace pmfuse
