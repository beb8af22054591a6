// The bytes of a file or a symlink: in the inode if they fit, otherwise in the pages of a tree.
//
// Both views share the bytes, so two rules keep them honest. Bytes past the size mean nothing,
// since a crash can leave part of an append there; whatever extends the file writes or zeroes all
// that it uncovers. And while a shrink is pending, the durable view still shows the bytes past
// the latest size; an extension then moves the tail to a new page rather than touch them.
//
// A page that is shared with another file (fs/clone.h) never changes. It is replaced by a copy.
//
// The caller holds the inode's lock.
#pragma once

#include <span>

#include "core/structures/file_tree.h"

namespace pmfuse {

struct Piece : Range {
  bool is_shared = false;
};

// Visits [begin, end) of the content in pieces, each with its offset in the pool, or 0 where it
// reads as zeros. The range must lie within the size.
void for_each_piece(const View& view, Offset inode, const PmAttributes& attributes,
                    FilePosition begin, FilePosition end, absl::FunctionRef<void(Piece)> visit);

class ContentEditor {
 public:
  // How many pages one write() or reserve() may span, so that its links fit an intent.
  static constexpr std::uint64_t kStepPages = 128;

  // Keeps the size, the page count and the inline flag of `attributes` in step.
  ContentEditor(Draft& draft, Offset inode, PmAttributes& attributes, bool shrink_is_pending)
      : draft_(draft),
        inode_(inode),
        tree_(inode),
        attributes_(attributes),
        shrink_is_pending_(shrink_is_pending) {}

  // Says how much the whole call has yet to add, so that a large file is known from its start.
  void expect(std::uint64_t bytes) {
    expected_pages_ = attributes_.page_count + bytes / kPageBytes;
  }
  // Has write() put the bytes that it replaces on new pages, as it must if the old ones are shared.
  void prefer_new_pages() { prefers_new_pages_ = true; }
  void write(FilePosition offset, std::span<const std::byte> data);
  // Makes the run, whose counts the caller has raised, part of the file, or if it is a hole frees
  // the written pages there. The file then has at least `size_bytes`, which must be within the run.
  void put_shared(const Run& run, std::uint64_t size_bytes);
  // Gives the file pages of its own for the shared ones in [begin, end), at most kStepPages.
  void unshare(FilePosition begin, FilePosition end);
  // Shrinking frees all pages past the new size, unless the file is mapped. Resizing needs space
  // only to grow, while a shrink is pending or the last page is shared.
  void resize(std::uint64_t size_bytes);
  // Gives each hole in [begin, end) unwritten pages with that tag. With the default, those that
  // were provisional are kept for good, and shared ones are unshared: no write there needs space.
  void reserve(FilePosition begin, FilePosition end, unsigned tag = kUnwrittenTag);
  // Overwrites with zeros whatever is written in [begin, end), at most kStepPages.
  void zero(FilePosition begin, FilePosition end);
  // Frees the whole pages of [begin, end) and zeroes the rest. Needs space only to unshare.
  void punch(FilePosition begin, FilePosition end);
  // By page index.
  void free_pages(std::uint64_t first, std::uint64_t end) {
    attributes_.page_count -= tree_.unmap(draft_, first, end);
  }

 private:
  using Runs = absl::InlinedVector<Run, 2>;

  bool is_inline() const { return (attributes_.flags & PmAttributes::kInlineData) != 0; }
  Runs runs_of(std::uint64_t begin, std::uint64_t end);
  bool take_over(const Run& shared);
  void replace_pages(const Run& run, FilePosition offset, std::span<const std::byte> data);
  void copy_old_bytes(Offset to, Offset from, std::uint64_t bytes);
  bool is_lost(const Run& run) const;
  void replace_lost_page(const Run& page, FilePosition offset, std::span<const std::byte> data);
  void free_replaced(const Run& run);
  void prepare_growth(std::uint64_t zeros_end);
  void leave_inline();
  Offset copy_to_new_page(std::uint64_t index, Offset from, std::uint64_t bytes);
  Placement placement() const;
  Run map_new_pages(std::uint64_t index, std::uint64_t wanted, unsigned tag);
  void write_existing(Offset at, FilePosition offset, std::span<const std::byte> data);
  void write_new(const Run& run, FilePosition offset, std::span<const std::byte> data);

  Draft& draft_;
  const Offset inode_;
  const FileTree tree_;
  PmAttributes& attributes_;
  bool shrink_is_pending_;
  bool prefers_new_pages_ = false;
  std::uint64_t expected_pages_ = 0;
};

}  // namespace pmfuse
