#include "volume/scrub/pieces.h"

namespace pmfuse {

FilePiece next_piece(const View& view, const CachedInode& file, InodeCursor& cursor,
                     FileTree::NodeVisitor visit_node) {
  constexpr std::uint64_t kPiecePages = 256;
  const std::uint64_t page_count = file.attributes().page_count;
  const std::uint64_t first = cursor.position;
  if (first == 0) cursor.pages_at_start = page_count;
  const std::uint64_t enough = cursor.pages_seen + kPiecePages;
  std::vector<Run> runs;
  const auto add = [&](const Run& run) {
    cursor.position = run.index + run.count;
    if (!run.first) return true;
    runs.push_back(run);
    cursor.pages_seen += run.count;
    return cursor.pages_seen < enough;
  };
  FileTree(file.offset).scan(view, first, FileTree::kIndexEnd, add, visit_node);
  // A damaged tree whose nodes are shared could yield pieces for ever.
  const bool is_endless = cursor.pages_seen > cursor.pages_at_start + page_count;
  return {{first * kPageBytes, cursor.position * kPageBytes},
          std::move(runs),
          cursor.position == FileTree::kIndexEnd || is_endless};
}

std::vector<std::uint64_t> blocks_of(const CachedInode& file, const FilePiece& piece) {
  if ((file.attributes().flags & PmAttributes::kInlineData) != 0) return {0};
  std::vector<std::uint64_t> indexes;
  for (const Run& run : piece.runs) {
    for (std::uint64_t i = 0; run.is_written() && i < run.count; ++i)
      indexes.push_back(run.index + i);
  }
  return indexes;
}

}  // namespace pmfuse
