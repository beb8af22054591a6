// The rules of Linux file semantics that more than one operation applies.
#pragma once

#include "engine/change.h"
#include "structures/content.h"
#include "structures/name_index.h"

namespace pmfuse {

inline NameIndex entries_of(const Node& directory) {
  return NameIndex(root_link_of(directory.offset));
}

// The inode that a name, or "..", leads to in a directory that is not locked. It may be a gate.
Result<Pin> find_in(Coffer& coffer, Node& directory, std::string_view name);

// The coffer that a locked gate stands for.
Result<CofferId> coffer_behind(Coffer& parent, const Node& gate);

// Where a new name goes in a locked directory, if it can.
Result<NameIndex::Place> place_for_new_name(const View& view, const Node& directory,
                                            std::string_view name);

// A new inode with no links, which takes its group and ACLs from a locked directory.
Pin new_inode_in(Change& change, const Node& directory, std::uint32_t mode, const Creator& creator);

// Takes one name from the inode's link count, and from its directory's if it is a directory.
void drop_link(Change& change, Node& directory, Node& node);

// Frees an inode that has no name and no user, and all that hangs from it. Needs no space.
void free_inode(Change& change, Node& node);

// A file loses security.capability when its content or its owner changes.
void drop_capability(Change& change, Node& node);

// Edits a locked file's content within a change, and commits the change.
class ContentChange {
 public:
  ContentChange(Coffer& coffer, Change& change, Node& file);
  ContentEditor* operator->() { return &editor_; }
  void commit();

 private:
  Change& change_;
  Node& file_;
  ContentEditor editor_;
};

}  // namespace pmfuse
