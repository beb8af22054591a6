// Copies a tree: a new inode for each one below a directory, with the same attributes. It reads the
// medium and not the inode cache, which is right since none of them has a record pending.
//
// A snapshot gets PmAttributes::kSnapshot, leaves out earlier snapshots, and shows a coffer as an
// empty directory. A copy that fills a new coffer (volume/adopt/adopt.h) has all that the tree has.
#pragma once

#include <deque>
#include <unordered_map>

#include "core/structures/inode.h"
#include "format/held_coffer.h"
#include "volume/snapshot/content_copy.h"

namespace pmfuse {

class TreeCopy {
 public:
  // Takes the inode that will be the top, below `parent`. All of these throw what BulkChange does.
  TreeCopy(Call& call, Offset source, Offset parent, const SnapshotHooks& hooks);
  // The call is in a new coffer, whose root will be the top. See ContentCopy::transfer().
  TreeCopy(Call& call, const FileSystem& from, Offset source,
           std::function<bool(Offset)> has_several_links, const SnapshotHooks& hooks);

  Pointer top() const { return Pointer(directories_.front().copy, S_IFDIR >> 12); }
  SnapshotSummary build();
  // After this the caller must give the tree its name. Without it, nothing is left behind.
  void persist() { change_.persist(); }
  // The copies of the gates, in a new coffer.
  const std::vector<Gate>& gates() const { return gates_; }

 private:
  struct Directory {
    Offset source;
    Offset copy;
    Offset parent;           // Of the copy.
    const Directory* above;  // Null for the top.
    std::string_view name;   // In the pool.
  };
  struct Name {
    std::string_view text;  // In the pool.
    Pointer target;
    std::uint64_t key = 0;
  };

  bool is_snapshot() const { return &from_ == &call_.fs; }
  void check_may_go_on() const;
  void copy_directory(const Directory& directory);
  void copy_children(const Directory& directory);
  Pointer copy_child(const Directory& directory, const Name& name);
  Offset copy_file(Offset source, const InodeImage& image);
  void build_index(Offset root_link, Offset link, std::span<const Name> names, int depth);
  Offset new_inode(std::uint64_t birth_time);
  void finish_inode(Offset source, Offset copy, const PmTwin& twin);
  static std::string path_of(const Directory& directory);

  Call& call_;
  const FileSystem& from_;
  const Pool& pool_;  // These two show the source.
  const View view_;
  const std::function<bool(Offset)> has_several_links_;
  const SnapshotHooks& hooks_;
  SnapshotSummary summary_;
  BulkChange change_;
  ContentCopy content_;
  std::deque<Directory> directories_;  // Those that are done, and then those that are waiting.
  std::vector<Name> names_;            // Of the directory at hand.
  std::unordered_map<Offset, Offset> copies_;  // Of the files that have several names.
  std::vector<Gate> gates_;
};

}  // namespace pmfuse
