// Cutting a file into pieces, each of which is worth one hold of its lock.
#pragma once

#include "core/structures/file_tree.h"
#include "volume/scrub/walk.h"

namespace pmfuse {

struct FilePiece {
  FileRange range;
  std::vector<Run> runs;  // Without the holes.
  bool is_last;
};

// For a locked inode that is no directory. Moves the cursor on. A hole costs nothing.
FilePiece next_piece(
    const View& view, const CachedInode& file, InodeCursor& cursor,
    FileTree::NodeVisitor visit_node = [](Offset) {});

// The indexes of the piece's blocks (core/structures/sums.h) that may have bytes in the pool.
std::vector<std::uint64_t> blocks_of(const CachedInode& file, const FilePiece& piece);

}  // namespace pmfuse
