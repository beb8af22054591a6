// Gives the files of a copied tree their content. A page keeps its checksum, so one that is damaged
// stays so.
//
// In a snapshot the pages are shared where they can be (core/fs/clone.h), and space that is only
// reserved becomes a hole. In another coffer all are copies, which the files share with one another
// as they did before, and reserved space is kept.
#pragma once

#include <unordered_map>

#include "core/structures/file_tree.h"
#include "volume/snapshot/bulk_change.h"
#include "volume/snapshot/snapshot.h"

namespace pmfuse {

class ContentCopy {
 public:
  ContentCopy(const View& from, const View& to, BulkChange& change, SnapshotSummary& summary)
      : from_(from), to_(to), medium_(to.pool().medium()), change_(change), summary_(summary) {}

  // For a file or a symlink, and a new inode with no content. Returns how many pages that has now.
  // The pages of `to_copy` are not shared.
  std::uint64_t add(Offset source, const PmAttributes& attributes, Offset copy, RangeSet to_copy);
  // The same in another coffer, whose setting for checksums goes into `attributes`.
  // `has_several_links` is asked about shared pages, and `on_step` is called after every few MiB.
  std::uint64_t transfer(Offset source, PmAttributes& attributes, Offset copy,
                         absl::FunctionRef<bool(Offset)> has_several_links,
                         absl::FunctionRef<void()> on_step);

 private:
  struct File {
    Offset source;
    Offset copy;
    std::uint64_t size_bytes;
    bool is_checked;  // Both are.
    std::uint8_t flags;
    Placement placement{.head = Head::kCold};
  };

  void copy_inline(const File& file);
  void list_runs(const File& file, std::uint64_t end,
                 absl::FunctionRef<bool(const Run&)> is_wanted);
  std::uint64_t share(const File& file, const Run& run);
  std::uint64_t copy_pages(const File& file, const Run& run, unsigned tag = 0);
  std::uint64_t copy_once(const File& file, const Run& run);
  Allocation map_new_pages(const File& file, const Run& run, unsigned tag);
  void verify(const File& file, const Run& run) const;
  void carry_sums(const File& file, const Run& run);
  void complete_sums(const File& file, const Run& run);

  const View from_;
  const View to_;
  Medium& medium_;
  BulkChange& change_;
  SnapshotSummary& summary_;
  std::vector<Run> runs_;    // Of the file at hand: each lies within one node.
  std::vector<Run> copied_;  // The parts of those that were not shared.
  // By extent and page: the copies of those that several links in the tree point to.
  std::unordered_map<std::uint32_t, std::array<Offset, kPagesPerExtent>> copies_;
  std::uint64_t pages_since_step_ = 0;
};

}  // namespace pmfuse
