// The daemon's dealings with the clients of a direct coffer, short of how they reach it
// (direct/reception.h), and the engine that a client runs.
#pragma once

#include <memory>

#include "engine/engine.h"
#include "share/sharing.h"

namespace pmfuse {

// The daemon's record of one client. While there is one, its coffer cannot be deleted, repaired or
// cleaned. It must not outlive the mount.
class Client {
 public:
  // EINVAL unless the coffer is shared, EUSERS if it has no room, EAGAIN while it is frozen.
  static Result<std::unique_ptr<Client>> admit(Engine& engine, CofferId id);
  // Unless take_back() has been called, the number stays taken for the rest of the mount.
  ~Client();
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;

  unsigned number() const { return number_; }
  int block_file() const;
  Steward& steward() const;
  Coffer& coffer() const { return coffer_; }

  // Once the process can store no more, whether it left or died: finishes what it was committing,
  // and frees its locks, pins and seats. It waits for nobody. What space the client held is left
  // for a Reclaimer.
  void take_back();

 private:
  Client(Coffer& coffer, unsigned number) : coffer_(coffer), number_(number) {}

  Coffer& coffer_;
  const unsigned number_;
  bool is_taken_back_ = false;
};

// The daemon's own part in a direct coffer that is being opened. Null if there is no memory.
std::unique_ptr<Sharing> start_sharing(Coffer& coffer);

// A client's engine. It serves the calls on files and names, and must be abandoned, not unmounted.
// Throws Damage.
std::unique_ptr<Engine> join_coffer(std::unique_ptr<Sharing> sharing, const MountOptions& options);

// The same, in the daemon's own process, for tests and the crash checker.
std::unique_ptr<Engine> join_in_process(Engine& engine, const Client& client);

// How long the daemon waits for the running calls of clients, any of which may have been stopped.
inline constexpr std::chrono::milliseconds kHaltPatience{2000};

// Keeps the clients of a coffer still, if it has any. The daemon's threads must be frozen.
class Halt {
 public:
  explicit Halt(const Sharing* sharing)
      : sharing_(sharing), is_still_(sharing == nullptr || sharing->halt(kHaltPatience)) {}
  ~Halt() {
    if (sharing_ != nullptr) sharing_->resume();
  }
  Halt(const Halt&) = delete;
  Halt& operator=(const Halt&) = delete;

  explicit operator bool() const { return is_still_; }

 private:
  const Sharing* const sharing_;
  const bool is_still_;
};

}  // namespace pmfuse
