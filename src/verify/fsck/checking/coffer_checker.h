// The walk of one coffer's durable view: its inodes, the names that lead to them, and its gates.
// It reports what is wrong and records Defects. It decides on no repair and writes nothing.
//
// Directories wait in a queue. Only file trees and indexes recurse, and the format bounds their
// depth, so no pool can exhaust the stack. This walk does not use core/structures/visitor.h,
// because it must read through damage that the visitor refuses, and should not share a bug with the
// code whose work it checks.
#pragma once

#include <unordered_map>

#include "verify/fsck/checking/index_checker.h"
#include "verify/fsck/checking/progress.h"

namespace pmfuse {

struct CofferContents {
  std::uint64_t files = 0;
  std::uint64_t directories = 0;  // Without the gates.
  std::uint64_t generation_max = 0;
  std::vector<FoundGate> gates;
};

class CofferChecker {
 public:
  struct Directory {
    Offset inode;
    std::uint32_t link_count;
    std::uint32_t subdirectories = 0;
    bool is_destroyed = false;
    bool is_gate = false;
    bool is_in_snapshot = false;   // As it will be after a repair.
    bool leaves_snapshot = false;  // It has a finding that explains the flags of all that it holds.
  };

  CofferChecker(CheckContext& context, const ChildCoffers& children, ProgressCounter& progress);
  CofferChecker(const CofferChecker&) = delete;

  // The steps of a check, in order. Salvage, if any, follows the first.
  void check_reachable();
  void check_link_counts();
  void check_mode();
  void release_rejected_space();

  // After check_reachable(). Space that a crash left unreachable is only a leak. But once there is
  // damage, or if the coffer was unmounted cleanly, unreachable space may hold somebody's files.
  bool may_have_cut_off_files() const;
  const CofferContents& contents() const { return contents_; }
  IndexChecker& indexes() { return indexes_; }

  // For salvage, which extends the walk to objects that the root does not lead to. The caller has
  // claimed the inode. The entries of a directory wait for check_queued_directories().
  void check_inode(Offset inode, const RecoveredInode& found, Route route);
  void check_destroyed_directory(Offset inode, Route route);
  void check_queued_directories();
  // Indexed by the numbers that Routes use.
  const std::vector<Directory>& directories() const { return directories_; }
  // True of a file for which the walk has found fewer names than its link count.
  bool is_missing_a_name(Offset inode) const;
  // The inodes that child coffers name as their gates, and that the walk has not reached.
  std::vector<Offset> unreached_gates() const;
  // True of a gate whose coffer's header does not point back to it.
  bool is_stale_gate(Offset inode, const PmAttributes& attributes) const;

 private:
  struct NameCount {
    Route first;
    std::uint32_t link_count;
    std::uint32_t found;
  };

  void check_root();
  bool check_target(Route route, Pointer target);
  bool check_flags(Offset inode, const PmAttributes& attributes, Route route);
  bool leads_into_snapshot(Route route) const;
  unsigned check_snapshot_flags(Offset inode, const PmAttributes& attributes, Route route);
  bool stays_in_snapshot(Offset file, const PmAttributes& attributes) const;
  void queue_directory(Offset inode, Route route, std::uint32_t link_count, bool is_gate);
  bool link_counts_differ() const;
  bool has_gate_to(CofferId child) const;
  bool accept_gate(Offset inode, CofferId child, Route route);
  void check_gate_is_empty(const Directory& gate, Route route);

  CheckContext& context_;
  const ChildCoffers& children_;
  ProgressCounter& progress_;
  IndexChecker indexes_;
  const Offset root_;
  const std::optional<std::uint64_t> generation_limit_;

  CofferContents contents_;
  std::vector<Directory> directories_;
  std::size_t directories_checked_ = 0;
  // Only for the files that have, or say that they have, other than one name.
  std::unordered_map<Offset, NameCount> name_counts_;
  bool has_losses_ = false;  // check_reachable() found that something is missing.
};

}  // namespace pmfuse
