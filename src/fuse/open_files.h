// The files that are open through the mount, as direct clients need to know them.
#pragma once

#include <mutex>
#include <unordered_map>

#include "direct/shared/mount_block.h"
#include "direct/shared/protocol.h"
#include "format/pool.h"

namespace pmfuse {

class OpenFiles {
 public:
  // With no `block` the mount has no clients, and nothing is counted.
  OpenFiles(const Pool& pool, const MountBlock* block) : pool_(pool), block_(block) {}

  // For every open and its release, with the flags of open(2).
  void open(Ino ino, int flags);
  void close(Ino ino, int flags);

  // The kernel uses an open file's size without asking. So a file can be leased only while nobody
  // has it open but the client, which then leaves its own descriptor alone.
  bool allows_lease(Ino ino, const LeaseWish& wish);
  void forbid_lease(Ino ino);

  // The kernel takes the size in a reply to CREATE even if a write has overtaken that reply. So the
  // size of a file that existed before its CREATE may be too small, if someone else has had it
  // open.
  void note_create_of_existing(Ino ino);
  bool is_size_in_doubt(Ino ino);

 private:
  struct File {
    unsigned opens = 0;
    unsigned writable_opens = 0;    // For reading and writing.
    std::uint64_t last_change = 0;  // In MountHeader::open_changes.
    bool forbids_lease = false;
    bool had_create = false;
    bool had_several_opens = false;
  };

  File* find(Ino ino);

  const Pool& pool_;
  const MountBlock* const block_;
  std::mutex mutex_;  // A leaf.
  std::unordered_map<Ino, File> files_;
};

}  // namespace pmfuse
