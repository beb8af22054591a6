// What is known to be alive, while reclaim looks for what a crash has leaked.
//
// Reclaim walks the tree and marks what it reaches. Operations could hide things from the walk, so
// they report here too. Whatever is allocated or freed meanwhile is marked, and so left alone. Any
// inode that is loaded is listed to be walked, which covers all that move or are open.
//
// The marks are four sparse bitmaps with no lock, so processes can share them and die at any point.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "core/alloc/allocator.h"

namespace pmfuse {

class MarkBitmap {
 public:
  static std::uint64_t bytes_for(std::uint64_t extent_count);

  // The bitmaps get memory of their own, but only once marking begins.
  explicit MarkBitmap(std::uint64_t extent_count);
  ~MarkBitmap() { unshare(); }
  MarkBitmap(const MarkBitmap&) = delete;
  MarkBitmap& operator=(const MarkBitmap&) = delete;

  // These forget all marks, and need the bitmaps to be out of use. They move them to `memory`,
  // which is whole pages of a shared mapping, and back.
  void share(std::atomic<bool>& active, std::byte* memory);
  void unshare();

  // No report to an earlier round of marking may still be under way.
  void begin();
  void end();
  bool is_active() const { return active_->load(); }

  // Until marking begins, a report costs one load.
  void report_freed(const Allocation& object);
  // Marks the inode and, the first time, lists it to be walked.
  void report_inode(Offset inode) {
    if (is_active()) discover(inode);
  }

  // A data page has changed if it has gained or lost a link since forget_change(). The report of a
  // gain comes before the page's count is raised.
  void report_change(const Allocation& pages);
  bool has_changed(Offset page) const;
  // Only after the sweep, since the bit is a mark if the page has been cut into slots meanwhile.
  void forget_change(Offset page);

  void mark(const Allocation& object);
  // Also true once marking has ended.
  bool is_marked(Offset object) const;
  bool was_destroyed(Offset inode) const;
  // The next inode to walk. Only one thread at a time may ask.
  std::optional<Offset> next_inode();

 private:
  using Word = std::atomic<std::uint64_t>;

  void discover(Offset inode);
  void forget_all();
  bool is_shared() const { return active_ != &own_active_; }
  // A bit for each line; two for each place where an inode could be; one for each extent.
  Word* marks() const { return memory_; }
  Word* destroyed() const;
  Word* wanted() const;
  Word* wanted_extents() const;

  const std::uint64_t extent_count_;
  std::atomic<bool> own_active_{false};
  std::atomic<bool>* active_ = &own_active_;
  Word* memory_ = nullptr;
  std::vector<Offset> to_walk_;
};

}  // namespace pmfuse
