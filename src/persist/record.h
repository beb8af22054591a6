// What an operation leaves for the persister.
//
// There is one kind of record. It holds no file data and no names, which are in the pool already,
// but only what the durable view lacks: the new objects to flush and mark, the links to set, the
// inodes' attributes, and the objects to free afterwards.
#pragma once

#include "structures/inode.h"

namespace pmfuse {

// Names a record in the backlog, and stays meaningful after the record is gone.
struct Ticket {
  std::uint64_t bits = 0;  // Zero names no record, and counts as durable.

  explicit operator bool() const { return bits != 0; }
  bool operator==(const Ticket&) const = default;
};

// An inode that an operation touched, and its state afterwards.
struct InodeUpdate {
  Offset inode;
  InodeChange change;
  // In a direct coffer: it lives on with no name, and other processes may have it open.
  bool is_shared_orphan;
  InodeState state;
};

struct Record {
  // A rename can touch two directories, two files and a whiteout.
  static constexpr std::size_t kInodesMax = 5;

  Delta delta;
  absl::InlinedVector<InodeUpdate, kInodesMax> inodes;
};

// The records that must be durable no later than this one: the one before it on each inode that it
// touched, and for a directory rename the directory rename before it. These tickets are what
// threads each inode's records into a list.
using Predecessors = absl::InlinedVector<Ticket, Record::kInodesMax + 1>;

}  // namespace pmfuse
