// All that a restart hands over, in the order in which it is written and read:
//
//   terms     What the trial needs too.
//   blocks    The memory that is shared with clients (direct/daemon/handover.h).
//   volume    The references to inodes, and what they keep alive (volume/handover.h).
//   session   The connection to the kernel.
//   server    What the daemon knows of open files and of the kernel's caches.
//   clients   Their sockets.
//
// Node ids are inode numbers and positions in a listing are hashes, so those need no state. The
// kernel keeps file locks and watches itself.
#pragma once

#include "fuse/session/session.h"
#include "volume/handover.h"

namespace pmfuse {

struct Server;

struct Terms {
  // The version comes first, in every release. Throws if it is not one that this program reads.
  void carry(Handover& handover);

  std::uint32_t client_version = 0;  // SharedHeader::kVersion, or 0 if there is no client.
  std::string program;
  // The present ones, but for the generic flags, which a remount can change.
  std::vector<std::string> options;
  std::string changes;
  std::uint64_t generic_flags = 0;
  std::uint64_t file_bytes = 0;
  std::uint64_t limit_bytes = 0;  // The shared blocks are laid out for it.
  // The way back.
  std::vector<std::string> old_words;
  Descriptor old_program;
  Descriptor pool;
};

// All but the terms.
Outcome<> hand_over_state(Handover& handover, FrozenVolume& volume, Server& server,
                          Session& session);

// The reader's steps after the volume.
KernelConnection take_over_connection(Handover& handover);
void carry_server(Handover& handover, Server& server, Session& session);

}  // namespace pmfuse
