// One atomic operation, from its first edit to its record.
//
// An operation locks the inodes that it touches, edits copies of their states and a Draft of their
// structures, and commits. Until then nothing shows; a Change that is dropped leaves no trace.
#pragma once

#include "engine/coffer.h"

namespace pmfuse {

class Change {
 public:
  explicit Change(Coffer& coffer)
      : coffer_(coffer),
        draft_(coffer.view(), *coffer.allocator, record_.delta),
        now_(coffer.now()) {}

  Draft& draft() { return draft_; }
  std::uint64_t now() const { return now_; }

  // The state that a locked node will have. Editing it orders this change after the node's earlier
  // ones, and before its later ones.
  InodeState& edit(Node& node) { return update_of(node).state; }
  // The same, with the change time set, or the modification time too.
  InodeState& edit_changed(Node& node);
  InodeState& edit_modified(Node& node);
  // For timestamps that the caller chose: they are then as atomic as any attribute.
  void make_atomic(Node& node) { update_of(node).change = InodeChange::kAtomic; }

  // A new inode of that mode, with all its times set and no links. It needs no lock: nobody can
  // find it until the change is committed and the caller has called Coffer::hand_over().
  Pin new_inode(std::uint16_t mode);

  // Orders this change after every earlier one that called this. The caller holds the rename lock.
  void join_directory_renames() { is_directory_rename_ = true; }
  // Tells caches of paths that this locked directory is about to move, go, or change who may
  // search it.
  void void_paths_through(const Node& directory);
  // Lets file data go past the caches, at the price of a fence on this thread.
  void allow_streaming() { may_stream_ = true; }

  // Changes the latest view and queues the record, or in sync mode persists it.
  void commit();

 private:
  InodeUpdate& update_of(Node& node);
  void copy_data();
  void report_to_census();
  void tell_other_processes(Node& node, InodeUpdate& update);
  void queue_record();

  Coffer& coffer_;
  Record record_;
  Draft draft_;
  const std::uint64_t now_;
  std::array<Node*, Record::kInodesMax> nodes_;  // Those of record_.inodes.
  bool is_directory_rename_ = false;
  bool voids_paths_ = false;
  bool may_stream_ = false;
};

// Overwrites file data in place, durably. Not for a paged medium, where a fence is too dear.
void overwrite_durably(Coffer& coffer, std::span<const Copy> copies);

}  // namespace pmfuse
