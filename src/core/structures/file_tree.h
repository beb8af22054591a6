// The radix tree that maps a file's page indexes to data pages.
//
// Both views share the tree. Every pointer is tagged with the height of what it points to, so the
// root and the height are one word, and a file of one page needs no node. A null pointer is a hole.
// A node that empties is freed, and no pointer is ever left past the pages that the file has.
//
// The caller holds the inode's lock.
#pragma once

#include "core/structures/draft.h"

namespace pmfuse {

// Consecutive pages of a file that are all a hole, or lie next to each other in one extent.
struct Run {
  std::uint64_t index;
  std::uint64_t count;
  Pointer first;  // Null for a hole.

  // A run that is not written reads as zeros.
  bool is_written() const { return first && (first.tag() & kUnwrittenTag) == 0; }
  bool is_shared() const { return first.tag() == kSharedTag; }
  bool is_in_whole_extent() const { return (first.tag() & kWholeTag) != 0; }
  // The same pages, as written or as only reserved.
  Run as_written(bool is_written) const {
    const unsigned tag = (first.tag() & kWholeTag) | (is_written ? 0 : kUnwrittenTag);
    return {index, count, Pointer(first.offset(), tag)};
  }
  Run after(std::uint64_t done) const { return {index + done, count - done, first.in_run(done)}; }
  Allocation pages() const { return {first.offset(), static_cast<std::uint32_t>(count)}; }
  std::uint64_t begin_byte() const { return index * kPageBytes; }
  std::uint64_t end_byte() const { return (index + count) * kPageBytes; }
  // Where in the pool that byte of the file is.
  Offset offset_of(std::uint64_t byte) const { return first.offset() + byte - begin_byte(); }
};

class FileTree {
 public:
  static constexpr std::uint64_t kIndexEnd = kFileBytesMax / kPageBytes;
  using RunVisitor = absl::FunctionRef<bool(const Run&)>;
  using NodeVisitor = absl::FunctionRef<void(Offset)>;

  explicit FileTree(Offset inode) : root_link_(root_link_of(inode)) {}

  bool is_empty(const View& view) const { return !view.get(root_link_); }
  // Visits the longest runs that make up [begin, end), and the nodes above them. Returns false if
  // the visitor did.
  bool scan(
      const View& view, std::uint64_t begin, std::uint64_t end, RunVisitor visit,
      NodeVisitor visit_node = [](Offset) {}) const;
  Pointer page(const View& view, std::uint64_t index) const {
    return page_in(view, link_to(view, index), index);
  }
  // The link that would point to that page, or 0 if a larger hole is there. In a node, the link
  // to the next page follows it.
  Offset link_to(const View& view, std::uint64_t index) const;
  static Pointer page_in(const View& view, Offset link, std::uint64_t index);

  // Points the tree at the run's pages. It does not free those that were there.
  void map(Draft& draft, Run run) const;
  // Makes [begin, end) a hole, and returns how many pages that freed. However large the range, it
  // needs no space and changes a few runs of links at each level.
  std::uint64_t unmap(Draft& draft, std::uint64_t begin, std::uint64_t end) const;
  // Frees the pages of a run to which the tree no longer points. A whole extent waits for its last.
  void free(Draft& draft, const Run& run) const;

 private:
  Offset root_link_;
};

}  // namespace pmfuse
