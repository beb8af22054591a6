// The walk behind survey_coffer().
//
// It claims each object that it means to keep, once. A second claim fails, which finds cross-links
// and cycles, and bounds the work by the size of the coffer whatever its bytes are. Directories
// wait in a queue; only trees and indexes recurse, and the format bounds their depth.
//
//   walker.cpp       the order of work, claims and paths
//   walk_inode.cpp   inodes, link counts and file trees
//   walk_index.cpp   directories and xattrs
//   walk_gates.cpp   the ways into other coffers
//   walk_strays.cpp  what is allocated, but was not reached
#pragma once

#include <deque>
#include <set>
#include <unordered_map>

#include <absl/container/inlined_vector.h>

#include "check/faults.h"
#include "check/mend.h"
#include "check/survey.h"

namespace pmfuse {

class Walker {
 public:
  // The first claim wins, and may be the wrong one. If the loser had the better right, its space is
  // added to `contested`, and a new walk lets only rightful claims have it.
  Walker(const Territory& territory, const Neighbours& neighbours, ProgressCounter& progress,
         std::set<Offset>& contested);

  Survey run(Depth depth) &&;

 private:
  static constexpr std::size_t kNoDirectory = SIZE_MAX;

  // How an inode was reached: enough to make its path, should that be needed.
  struct Place {
    std::size_t directory = kNoDirectory;  // An index into directories_.
    Offset entry = 0;                      // With no directory, the inode itself, or 0 for none.
    bool operator==(const Place&) const = default;
  };
  struct Directory {
    Offset inode;
    Place place;
    std::uint32_t link_count;
    std::uint32_t subdirectories = 0;
    bool is_destroyed = false;
    bool is_gate = false;
  };
  struct Names {
    Place first;
    std::uint32_t link_count;
    std::uint32_t found;
  };
  struct Index {
    Offset inode;
    Place place;
    std::size_t directory;  // kNoDirectory for an index of xattrs.
    bool is_broken = false;
    absl::InlinedVector<IndexEntry, 16> entries;  // Those to keep.
    absl::InlinedVector<Offset, 4> nodes;

    bool holds_xattrs() const { return directory == kNoDirectory; }
    Offset root() const { return holds_xattrs() ? xattr_link_of(inode) : root_link_of(inode); }
  };
  struct Tree {
    Offset inode;
    Place place;
    std::uint64_t size_pages;
    std::uint64_t page_count = 0;
  };

  // walker.cpp
  void walk_queued_directories();
  bool claim(Claim claim, Place place);
  bool claim(Claim claim, Place place, absl::FunctionRef<bool()> is_rightful);
  std::optional<Pointer> follow(Offset link, Place place);
  void note_if_foreign(Pointer pointer);
  void check_latest(Offset link, Place place);
  void report(const Fault& fault, Offset offset, Place place);
  std::string path_of(Place place) const;
  std::uint64_t unclaimed_bytes() const;
  bool uses_extent(std::uint64_t extent) const;
  void audit_extent(std::uint64_t extent, bool leaks_are_errors);

  // walk_inode.cpp
  void visit_root();
  bool visit_target(Place place, Pointer target);
  void visit_inode(Offset inode, const RecoveredInode& found, Place place);
  bool visit_flags(Offset inode, const PmAttributes& attributes, Place place);
  void visit_destroyed_directory(Offset inode, Place place);
  void visit_directory(Offset inode, Place place, std::uint32_t link_count, bool is_gate);
  bool has_sound_target(Offset symlink, const PmAttributes& attributes) const;
  std::uint64_t walk_content(Offset inode, const PmAttributes& attributes, Place place);
  bool walk_tree(Tree& tree, Offset link, std::optional<unsigned> height, std::uint64_t first_page);
  const Fault* walk_subtree(Tree& tree, Pointer pointer, std::uint64_t first_page);
  bool leads_to_data_of(Offset node, Offset inode) const;
  PmAttributes& edit(Offset inode);
  bool link_counts_differ() const;
  void settle_link_counts();

  // walk_index.cpp
  void walk_index(Index index);
  void walk_link(Index& index, Offset link, int depth, std::uint64_t prefix);
  std::optional<Pointer> follow_in(Index& index, Offset link);
  void visit_entry(Index& index, Offset entry, const EntryImage& image);
  bool visit_xattr(const Index& index, Offset entry, std::string_view name);
  void break_index(Index& index, const Fault& fault, Offset offset);
  void plan_indexes();

  // walk_gates.cpp
  bool has_gate_to(CofferId child) const;
  bool visit_gate(Offset inode, CofferId child, Place place);
  CofferId recall_gate(Offset inode, Place place);
  void empty_gate(const Directory& gate);
  bool is_stale_gate(Offset inode, const PmAttributes& attributes) const;
  std::vector<Offset> unreached_gates() const;
  void adopt_gate(Offset inode);
  void settle_mode();

  // walk_strays.cpp
  void salvage();
  void find_strays();
  void guess_strays(Offset page, std::vector<Offset>& inodes, std::vector<Offset>& entries) const;
  bool has_lost_map(std::uint64_t extent) const;
  bool may_be_live(Claim claim) const;
  bool is_obsolete(Offset inode, const RecoveredInode& found) const;
  void return_stray_entries();
  std::vector<Offset> take_stray_entries(Offset root_link);
  void return_entries(Index& index, const std::vector<Offset>& entries);
  bool could_be_named(Pointer target, Offset directory) const;
  void adopt_with_ancestors(Offset directory);
  void adopt(Offset inode);
  void collect_remnants();

  const Territory& territory_;
  const Neighbours& neighbours_;
  ProgressCounter& progress_;
  std::set<Offset>& contested_;
  Survey survey_;
  const Pool& pool_ = territory_.pool;
  const HomeState& state_ = survey_.state;
  const StoredMaps maps_{pool_, territory_.id, state_.mode};
  const Offset root_ = territory_.root();
  const std::optional<std::uint64_t> generation_limit_ = read_generation_limit(pool_);
  Claims& claims_ = survey_.claims;
  Plan& plan_ = survey_.plan;

  std::vector<Directory> directories_;
  std::size_t directories_walked_ = 0;
  // Only for the files that have, or claim to have, other than one name.
  std::unordered_map<Offset, Names> names_;
  std::deque<Index> broken_indexes_;  // A deque, since it grows while one of them is in use.
  // Not kept, but claimed until the walk is over, so that nothing is walked twice.
  std::vector<Claim> discarded_;
  std::pair<const Fault*, Place> last_report_{nullptr, Place{kNoDirectory, 0}};

  bool has_losses_ = false;  // The walk has found that something is missing.
  std::vector<Offset> stray_entries_;
  std::vector<Offset> stray_inodes_;
  std::map<Offset, Place> bereft_;  // Inodes that have lost pages, for naming their remnants.
  std::set<Offset> climbed_;
  std::set<Offset> searched_;  // The root links of indexes that strays were tried against.
  std::size_t broken_searched_ = 0;
  std::size_t directories_searched_ = 0;
  std::uint64_t hashes_spent_ = 0;
};

}  // namespace pmfuse
