// The line between a direct client and the daemon: a local socket, which carries fixed messages
// and descriptors. Calls on files do not use it, unless the coffer needs another extent.
//
//   client                                        daemon
//   asks the mount for the address (an ioctl)
//   checks the daemon's proof, and connects
//                                           <--   a Challenge
//   proves that it can write the pool; kJoin -->
//                                           <--   a Welcome, the shared block and the pulse
//   any other Errand                         -->
//                                           <--   an ErrandResult
//
// A proof is a write lock on a byte of the pool that the other side has named (media/pool_lock.h).
#pragma once

#include <sys/un.h>

#include <span>

#include "base/descriptor.h"
#include "engine/types.h"
#include "media/mapped_medium.h"
#include "share/sharing.h"

namespace pmfuse {

struct Challenge {
  std::uint32_t version;  // SharedHeader::kVersion. It stays first in every release.
  std::uint32_t user_namespace;
  std::uint64_t nonce;
};

struct Errand {
  enum Kind : std::uint32_t { kJoin, kExtent, kGenerations, kMakeRoom, kBalance, kLeave };

  Kind kind;
  CofferId coffer;  // For kJoin.
};

// How the daemon runs the pool, so that its clients do the same.
struct HouseRules {
  FlushMode flush;
  WriteSplit write_split;
  AtimeMode atime;
  bool separate_heads;
  // As in MountOptions, each ended by a NUL.
  std::array<char, 1024> hot_extensions;
  std::array<char, 1024> cold_extensions;
};

struct Welcome {
  int error;
  unsigned number;
  PmSuperblock superblock;
  HouseRules rules;
};

struct ErrandResult {
  std::uint64_t value;  // 0 for none.
  ExtentTable::Balance balance;
};

// In the abstract namespace, so there is no file to clean up.
sockaddr_un socket_address_of(std::uint64_t address);
std::uint32_t own_user_namespace();

// Each is false unless a whole message went through. There are two descriptors or none.
bool send_bytes(int socket, std::span<const std::byte> message, std::span<const int> descriptors);
bool receive_bytes(int socket, std::span<std::byte> message, std::span<Descriptor> descriptors);

template <class Message>
bool send_message(int socket, const Message& message, std::span<const int> descriptors = {}) {
  return send_bytes(socket, std::as_bytes(std::span(&message, 1)), descriptors);
}
template <class Message>
bool receive_message(int socket, Message& message, std::span<Descriptor> descriptors = {}) {
  return receive_bytes(socket, std::as_writable_bytes(std::span(&message, 1)), descriptors);
}

}  // namespace pmfuse
