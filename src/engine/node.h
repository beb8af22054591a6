// An inode in DRAM: its lock, its latest attributes, and the end of its list of records. With no
// record pending it is only a cache of what is on the medium.
#pragma once

#include <sys/stat.h>

#include "base/locks.h"
#include "persist/record.h"

namespace pmfuse {

struct Node {
  Offset offset = 0;
  std::uint64_t generation = 0;
  std::uint64_t birth_time = 0;
  std::uint16_t type = 0;  // The S_IFMT bits.

  // Guarded by `lock`, as are the latest words of all the links that hang from the inode.
  bool is_linkable = false;          // Made with no name, and has never had one.
  bool may_have_capability = false;  // If not, a write need not look for that xattr.
  Lock lock;
  InodeState state;
  Ticket last_record;
  Ticket shrink_record;  // The last that made the file shorter, unless it has grown since.

  std::atomic<std::uint64_t> granted_stripes{0};  // See RangeLocks.

  // False until its creation is published, and again once its last name and reference are gone.
  std::atomic<bool> is_live{false};
  // Guarded by the lock of its shard of the NodeTable.
  bool is_hashed = false;
  bool is_in_idle_list = false;
  bool was_used_again = false;  // Since it joined that list.
  std::uint64_t references = 0;
  Node* next_in_bucket = nullptr;
  Node* next_idle = nullptr;

  const PmAttributes& attributes() const { return state.attributes; }
  bool is_directory() const { return type == S_IFDIR; }
  bool is_gate() const { return (attributes().flags & PmAttributes::kGate) != 0; }
};
// There is one for each inode that the kernel holds.
static_assert(sizeof(Node) <= 168);

}  // namespace pmfuse
