// The line between a direct client and the daemon: a local socket, which carries fixed messages
// and descriptors. Calls on files do not use it, unless they need an extent or a lease, or
// count space.
//
//   client                                        daemon
//   asks the mount for the address (an ioctl)
//   connects
//                                           <--   a Challenge
//   checks the proof of the socket's owner
//   proves that it can write the pool; kJoin -->
//                                           <--   an AttachReply and its AttachFiles
//   checks that the mount is that daemon's
//   any other ClientRequest                 -->
//                                           <--   a ClientReply, except for kLease
//
// A proof is a write lock on a byte of the pool (media/device/pool_lock.h). Any user can see the
// address, bind it in another network namespace or after the daemon, and serve a FUSE mount that
// claims to be pmfuse. So a client trusts the socket's owner, whom the kernel names, and not the
// address. If it proved itself to a stranger, the stranger could pass on a challenge from the true
// daemon.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <span>

#include "base/descriptor.h"
#include "core/fs/types.h"
#include "direct/shared/membership.h"
#include "media/device/mapped_medium.h"

namespace pmfuse {

struct Challenge {
  std::uint32_t version;  // SharedHeader::kVersion. It stays first in every release.
  std::uint32_t user_namespace;
  std::uint64_t nonce;
};

// A client's wish to change what the kernel holds: a directory's entries, or the content of a file
// in that directory. Either may be 0.
struct LeaseWish {
  Ino directory;
  Ino file;
  std::uint64_t open_changes;  // As in the MountHeader when it asks.
  bool has_own_open;           // The client has the file open through the mount.
  bool may_search;             // If not, it only wants the kernel to forget them, which is quick.
  bool is_urgent;              // It does not matter that the kernel has lately used them.
};

struct ClientRequest {
  enum Kind : std::uint32_t {
    kJoin,
    kExtent,
    kRelease,
    kGenerations,
    kMakeRoom,
    kBalance,
    kUsage,
    kLease,  // The answer comes by ClientRecord::answer_lease(), so the client can stop waiting.
    kLeave
  };

  Kind kind;
  CofferId coffer;            // For kJoin.
  LeaseWish wish;             // For kLease.
  std::uint32_t extent;       // For kRelease.
  std::uint64_t reach_bytes;  // For kJoin: what it would like.
};

// How the daemon runs the pool, so that its clients do the same.
struct ClientConfig {
  FlushMode flush;
  WriteSplit write_split;
  bool separate_heads;
  CommitMode commit;
  // As in MountOptions, each ended by a NUL.
  std::array<char, 1024> hot_extensions;
  std::array<char, 1024> cold_extensions;
  std::uint32_t bad_block_count;
  std::array<BadBlock, 128> bad_blocks;
};

// The coffer's SharedBlock, the MountBlock and the DaemonLiveness.
inline constexpr std::size_t kAttachFileCount = 3;
using AttachFiles = std::array<Descriptor, kAttachFileCount>;

struct AttachReply {
  int error;  // After EINPROGRESS the coffer is ready, and after EAGAIN it may be soon.
  unsigned number;
  PmSuperblock superblock;
  ClientConfig rules;
  dev_t device;               // The mount's st_dev.
  std::uint64_t limit_bytes;  // The size for which the blocks are laid out.
  std::uint64_t reach_bytes;  // The pool grows no larger while this client is there.
};

struct ClientReply {
  std::uint64_t value;  // 0 for none.
  ExtentTable::Balance balance;
  SpaceManager::Usage usage;
};

// In the abstract namespace, so there is no file to clean up.
sockaddr_un socket_address_of(std::uint64_t address);
// The number of the thread's "user" or "mnt" namespace, or 0 if that is not known.
std::uint32_t own_namespace(const char* kind);
// Who connected, or listened, at the other end. The uid is -1 if that is not known.
ucred peer_of(int socket);

// The nonces of the two sides' proofs. No challenge can make a client take a daemon's.
inline std::uint64_t daemon_nonce(uid_t daemon, std::uint64_t address) {
  return 1ULL << 59 | std::uint64_t{daemon} << 27 | address % (1 << 27);
}
inline std::uint64_t client_nonce(std::uint64_t challenge) { return challenge % (1ULL << 59); }

// Each is false unless a whole message went through. There are kAttachFileCount descriptors or
// none.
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
