// One atomic operation, from its first edit to its record.
//
// An operation locks the inodes that it touches, edits copies of their states and a Draft of their
// structures, and then publishes. Until then nothing shows, and a transaction that is dropped
// leaves no trace. Publishing changes the latest view, and leaves a record from which the persister
// makes the same change in the durable view (persist/round.h).
#pragma once

#include <concepts>

#include "core/fs/call.h"

namespace pmfuse {

class Transaction {
 public:
  explicit Transaction(Call& own_call)
      : call(own_call),
        fs_(call.fs),
        draft_(fs_.view(), call.coordination.allocator, record_.delta) {}

  Draft& draft() { return draft_; }
  // The clock is read on first use, when the inodes are locked, so an inode's times never go back.
  std::uint64_t now() { return now_ ? *now_ : now_.emplace(fs_.now()); }

  // The state that a write-locked inode will have. Editing an inode orders this transaction after
  // the inode's earlier ones, and before its later ones. The first edit of an inode throws
  // CallAborted unless Coordination::may_change() agrees.
  InodeState& edit(CachedInode& inode) { return update_of(inode).state; }
  // The same, with the change time set, or the modification time too.
  InodeState& edit_changed(CachedInode& inode);
  InodeState& edit_modified(CachedInode& inode);
  // For timestamps that the caller chose: they are then as atomic as any attribute.
  void make_atomic(CachedInode& inode) { update_of(inode).change = InodeChange::kAtomic; }

  // A new inode of that mode, with all its times set and no links. It needs no lock, since nobody
  // can find it before Coordination::finish_inode(), which the caller calls after publishing.
  Pin new_inode(std::uint16_t mode);

  // Orders this transaction after every earlier one that called this. Needs the rename lock.
  void join_directory_renames();
  // Tells caches of paths that this locked directory is about to move, go, or change who may
  // search it.
  void void_paths_through(const CachedInode& directory);
  // Lets file data go past the CPU's caches, at the price of a fence on this thread.
  void allow_streaming() { may_stream_ = true; }

  // Changes the latest view and queues the record. In sync mode, persists the record instead.
  void publish();

  Call& call;

 private:
  InodeUpdate& update_of(CachedInode& inode, Change change = Change::kOther);
  void copy_data();
  void report_to_reclaim();
  RecordId hand_to_persister(Record& record, const Predecessors& predecessors);
  RecordId queue_record();
  void free_in_pieces(std::span<const Allocation> objects, RecordId unlinked_by);

  FileSystem& fs_;
  Record record_;
  Draft draft_;
  std::optional<std::uint64_t> now_;
  std::array<CachedInode*, Record::kInodesMax> inodes_;  // Those of record_.inodes.
  bool is_directory_rename_ = false;
  bool may_stream_ = false;
};

// The tries of one operation. Space is not free until its removal is durable, so after a try has
// run out of space the next one waits for the persister. Later ones also ask other coffers.
class Tries {
 public:
  // Gives ENOSPC or EDQUOT once there is no hope.
  Result<> prepare_next(Call& call) {
    if (!call.fs.health.is_writable()) return refuse(EROFS);
    return count_++ == 0 ? Result<>() : wait_for_space(call);
  }

 private:
  Result<> wait_for_space(Call& call);

  int count_ = 0;
  bool was_last_ = false;
};

// A RepeatableBody may be run several times. So before it publishes, it must change nothing but the
// transaction that it is given.
template <class Body>
concept RepeatableBody = std::invocable<const Body&, Transaction&>;

// Runs an operation that changes the file system, again if it runs out of space. Any other
// exception passes through, to be turned into an error by Call::fail() once the inodes are
// unlocked.
template <RepeatableBody Body>
std::invoke_result_t<Body, Transaction&> with_transaction(Call& call, const Body& repeatable) {
  for (Tries tries;;) {
    try {
      PMFUSE_TRY(tries.prepare_next(call));
      Transaction transaction(call);
      return repeatable(transaction);
    } catch (const OutOfSpace&) {
      continue;
    }
  }
}

// Overwrites file data in place, durably. Not for a paged medium, where a fence is too dear.
// False if a page is lost, and then some of the others may have been written.
[[nodiscard]] bool overwrite_durably(Call& call, std::span<const Copy> copies);

}  // namespace pmfuse
