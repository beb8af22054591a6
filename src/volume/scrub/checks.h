// What a scrub checks. Each of these reads the medium itself, whatever is cached, and throws Damage
// if metadata is wrong.
//
// An inode is checked under its lock, with its records persisted. Its two views then agree, and the
// maps must show all that it has, whatever happens to other inodes meanwhile.
#pragma once

#include "core/alloc/extent_table.h"
#include "volume/scrub/pieces.h"

namespace pmfuse {

// Names the copy that is damaged, if one is.
std::optional<Damage> find_damaged_superblock(const Medium& medium);
void check_header(const FileSystem& fs);
// The extent's word in the table and, if it is the coffer's, its map.
void check_extent(const FileSystem& fs, std::uint32_t extent);

// The rest is for a locked inode.

// Persists its records. Comes first, each time that the lock is taken.
void make_views_agree(FileSystem& fs, const CachedInode& inode);
// The inode itself, and its xattrs.
void check_inode(const FileSystem& fs, const CachedInode& inode);
// Some of a directory's entries. True after the last.
bool check_entries(const FileSystem& fs, const CachedInode& directory, InodeCursor& cursor);
// The next piece of a file's tree.
FilePiece check_tree(const FileSystem& fs, const CachedInode& file, InodeCursor& cursor);

struct ReadBlocks {
  struct Bad {
    LostData lost;
    FileRange range;
  };
  std::vector<Bad> bad;  // Under a read lock, an overwrite in progress can be among these.
  std::uint64_t bytes = 0;
  bool lacks_sums = false;
};
ReadBlocks read_blocks(const FileSystem& fs, const CachedInode& file,
                       std::span<const std::uint64_t> indexes);

}  // namespace pmfuse
