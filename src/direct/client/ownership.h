// How a client gets inodes from the kernel. It asks the daemon, which has the kernel forget them,
// or else searches for watchers and grants a lease (fuse/leases.h).
//
// Asking takes time, and may be in vain. So a client spends on it only what its refused calls have
// cost it, and a tenth of the time that passes.
#pragma once

#include <array>
#include <chrono>

#include "base/locks.h"
#include "direct/client/connection.h"

namespace pmfuse {

class Ownership {
 public:
  struct Policy {
    // What a call costs that has to go through the mount.
    std::chrono::microseconds refusal_cost{30};
    // Asks at every refusal, and waits for the answer.
    bool is_eager = false;
  };

  Ownership(const Membership& member, RemoteDaemonService& daemon, const Policy& policy)
      : member_(member), daemon_(daemon), policy_(policy) {}

  // See KernelView::claim().
  bool claim(Ino directory, Ino file, bool has_own_open, std::size_t bytes) {
    return (is_ours(directory) && is_ours(file)) || ask(directory, file, has_own_open, bytes);
  }
  bool is_ours(Ino ino) const {
    return ino == 0 || member_.is_open_to(Change::kContent, member_.pool.offset_of(ino));
  }

 private:
  using Clock = std::chrono::steady_clock;

  bool ask(Ino directory, Ino file, bool has_own_open, std::size_t bytes);

  const Membership& member_;
  RemoteDaemonService& daemon_;
  const Policy policy_;

  Lock lock_;  // Held while asking. It guards the rest.
  Clock::duration credit_{0};
  Clock::time_point credited_until_;  // At first so long ago that the credit is full.
  std::array<Ino, 16> kept_{};        // Some inodes that the kernel would not forget.
};

}  // namespace pmfuse
