// The client's end of the line to the daemon (direct/shared/protocol.h).
#pragma once

#include <sys/types.h>

#include "direct/shared/daemon_liveness.h"
#include "direct/shared/protocol.h"

namespace pmfuse {

// What the mount says of a directory.
struct Endpoint {
  std::uint64_t address;
  CofferId coffer;
  std::string pool;
};

Outcome<Endpoint> ask_endpoint(const std::string& path);

struct AttachResult {
  Descriptor socket;
  AttachReply reply;
  AttachFiles files{Descriptor(), Descriptor(), Descriptor()};
};

// `path` is for messages. A coffer that is being checked gives EAGAIN, after a while if `may_wait`.
// One that has no room gives a reply of EUSERS, and a socket that makes this process a Guest.
Outcome<AttachResult> ask_to_join(const std::string& path, const Endpoint& endpoint, int pool_file,
                                  bool may_wait = true, std::uint64_t reach_bytes = 0);

tl::unexpected<Problem> cannot_attach(const std::string& path, int error, std::string_view why);

// Out of the way of a program that counts on the lowest free number, or on select(2).
Descriptor copy_high(int descriptor);
// A program may close a descriptor behind the library's back, and open something else there.
std::pair<dev_t, ino_t> identity_of(int descriptor);

// The daemon, by way of the socket.
class RemoteDaemonService final : public DaemonService {
 public:
  RemoteDaemonService(const Descriptor& socket, const DaemonLiveness& liveness)
      : socket_(socket), identity_(identity_of(socket.get())), liveness_(liveness) {}

  std::optional<std::uint32_t> grant_extent() override {
    const std::uint64_t extent = ask({ClientRequest::kExtent}).value;
    return extent == 0 ? std::nullopt : std::optional<std::uint32_t>(extent);
  }
  void release_extent(std::uint32_t extent) override {
    ask({.kind = ClientRequest::kRelease, .extent = extent});
  }
  std::uint64_t grant_generations() override { return ask({ClientRequest::kGenerations}).value; }
  bool make_room() override { return ask({ClientRequest::kMakeRoom}).value != 0; }
  ExtentTable::Balance balance() override { return ask({ClientRequest::kBalance}).balance; }
  std::optional<SpaceManager::Usage> usage() override {
    const ClientReply reply = ask({ClientRequest::kUsage});
    return reply.value == 0 ? std::nullopt : std::optional(reply.usage);
  }
  bool is_alive() const override { return liveness_.is_locked() || outlives_lock(); }
  bool is_restarting() const override { return liveness_.is_restarting(); }

  // For a request that has no reply.
  [[nodiscard]] bool tell(const ClientRequest& request);

  mutable Lock socket_lock;

 private:
  bool outlives_lock() const;
  bool send(const ClientRequest& request) const;
  ClientReply ask(const ClientRequest& request);

  const Descriptor& socket_;
  const std::pair<dev_t, ino_t> identity_;
  const DaemonLiveness& liveness_;
};

}  // namespace pmfuse
