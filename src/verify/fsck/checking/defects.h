// What the checker hands to the planner. A Finding tells the user about an error; the Defects hold
// the facts that its repair needs. They say what is wrong, and not what to store or in which order.
#pragma once

#include <deque>
#include <set>

#include <absl/container/inlined_vector.h>

#include "verify/fsck/checking/finding_log.h"
#include "verify/fsck/reading/index_listing.h"
#include "verify/fsck/reading/inode_recovery.h"

namespace pmfuse {

struct InodeDefects {
  std::optional<RecoveredInode> recovered;  // Set if the stored inode fails its checksum.
  std::uint8_t illegal_flags = 0;
  unsigned illegal_feature_flags = 0;
  unsigned missing_feature_flags = 0;
  bool is_false_gate = false;
  bool may_have_lost_acl = false;
  // What the walk has counted, where the inode says otherwise.
  std::optional<std::uint64_t> page_count;
  std::optional<std::uint32_t> link_count;

  bool is_empty() const {
    return !recovered && illegal_flags == 0 && illegal_feature_flags == 0 &&
           missing_feature_flags == 0 && !is_false_gate && !may_have_lost_acl && !page_count &&
           !link_count;
  }
};

// What the walk has found in the index of a directory, or of an inode's xattrs.
struct CheckedIndex {
  Offset inode;
  Route route;            // To the inode.
  std::size_t directory;  // The directory's number, or Route::kNoDirectory for xattrs.
  bool is_broken = false;
  absl::InlinedVector<IndexEntry, 16> entries;  // Only the sound entries.
  absl::InlinedVector<Offset, 4> nodes;
  bool has_gap = false;  // The walk could not get past some link or entry.
  bool has_lost_acl = false;

  bool holds_xattrs() const { return directory == Route::kNoDirectory; }
  Offset root() const { return holds_xattrs() ? xattr_link_of(inode) : root_link_of(inode); }
  Route route_to(Offset entry) const { return holds_xattrs() ? route : Route{directory, entry}; }
};

struct Defects {
  // Words of the header, of names, xattr values and symlinks, and data checksums, each with the
  // value that it should have.
  std::map<Offset, std::uint64_t> wrong_words;
  // Links, each with the pointer that it should hold: null if it leads to nothing usable.
  std::vector<std::pair<Offset, Pointer>> wrong_links;
  std::vector<Offset> stale_links;   // Links whose latest word differs from their durable one.
  std::vector<Offset> symlink_nuls;  // The offsets of NUL bytes in the targets of symlinks.
  std::map<Offset, InodeDefects> inodes;
  // By inode. A gate has the coffer that it stood for, and any other directory kNoCoffer.
  std::map<Offset, CofferId> destroyed_directories;
  std::map<Offset, Route> inodes_missing_pages;
  // A deque, since salvage holds a reference to one index while the walk adds others.
  std::deque<CheckedIndex> broken_indexes;
  std::set<std::uint32_t> foreign_extents;  // Where the pointers that leave the scope lead.
  bool has_provisional_pages = false;
  bool is_direct_with_children = false;
  bool maps_differ = false;  // The stored maps or the extent table differ from the claims.
};

// A gate that the walk has met. The walk does not enter the coffer behind it.
struct FoundGate {
  Offset inode;
  CofferId child;
  std::string path;
};

}  // namespace pmfuse
