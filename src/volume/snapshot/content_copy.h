// Gives the files of a snapshot their content: the same pages where those can be shared
// (core/fs/clone.h), and otherwise copies. Either way a page keeps its checksum, so one that is
// damaged stays so. Space that is only reserved becomes a hole.
#pragma once

#include "core/structures/file_tree.h"
#include "volume/snapshot/bulk_change.h"
#include "volume/snapshot/snapshot.h"

namespace pmfuse {

class ContentCopy {
 public:
  ContentCopy(const FileSystem& fs, BulkChange& change, SnapshotSummary& summary)
      : view_(fs.view()), medium_(fs.pool.medium()), change_(change), summary_(summary) {}

  // For a file or a symlink, and a new inode with no content. Returns how many pages that has now.
  // The pages of `to_copy` are not shared.
  std::uint64_t add(Offset source, const PmAttributes& attributes, Offset copy, RangeSet to_copy);

 private:
  struct File {
    Offset source;
    Offset copy;
    std::uint64_t size_bytes;
    bool is_checked;
  };

  void copy_inline(const File& file);
  std::uint64_t share(const File& file, const Run& run);
  std::uint64_t copy_pages(const File& file, const Run& run);
  void carry_sums(const File& file, const Run& run);
  void complete_sums(const File& file, const Run& run);

  const View view_;
  Medium& medium_;
  BulkChange& change_;
  SnapshotSummary& summary_;
  std::vector<Run> runs_;    // Of the file at hand: written, and each within one node.
  std::vector<Run> copied_;  // The parts of those that were not shared.
};

}  // namespace pmfuse
