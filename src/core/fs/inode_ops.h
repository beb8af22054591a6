// The rules of Linux file semantics that more than one operation applies.
#pragma once

#include "core/fs/flags.h"
#include "core/fs/transaction.h"
#include "core/structures/content.h"
#include "core/structures/name_index.h"

namespace pmfuse {

inline NameIndex entries_of(const CachedInode& directory) {
  return NameIndex(root_link_of(directory.offset));
}

// Refuses what cannot be the name of a directory entry.
Result<> check_name(std::string_view name);

// Where a new name goes in a locked directory, if it can.
Result<NameIndex::Position> position_for_new_name(const View& view, const CachedInode& directory,
                                                  std::string_view name);

// Refuses to take the inode's name from the directory if either is protected. Both are locked.
Result<> check_may_lose_name(const FileSystem& fs, const CachedInode& directory,
                             const CachedInode& inode);

// A new inode with no links, which takes its group, ACLs and flags from a locked directory.
Pin new_inode_in(Transaction& transaction, const CachedInode& directory, std::uint32_t mode,
                 const Creator& creator);

// Takes one name from the inode's link count, and from its directory's if it is a directory.
void drop_link(Transaction& transaction, CachedInode& directory, CachedInode& inode);

// Frees an inode that has no name and no user, and all that hangs from it. Needs no space.
void free_inode(Transaction& transaction, CachedInode& inode);
// The same, as a transaction of its own. If that fails the inode leaks, for fsck or reclaim to
// find.
void destroy_inode(Call& call, CachedInode& inode);

// A file loses security.capability when its content or its owner changes.
void drop_capability(Transaction& transaction, CachedInode& inode);

ContentEditor edit_content(Transaction& transaction, CachedInode& file);
// The same for a change of space alone, which leaves the size and the capabilities as they are.
inline ContentEditor edit_pages(Transaction& transaction, CachedInode& file) {
  return {transaction.draft(), file.offset, transaction.edit(file).attributes,
          /*shrink_is_pending=*/false};
}

// Sets the inode's access time if that is due, and then locks the inode for reading. In that order,
// since the reader may answer a caller whose next call sets the time itself.
ReadLock lock_for_access(Call& call, CachedInode& inode, bool keep_times);

}  // namespace pmfuse
