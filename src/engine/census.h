// What is known to be alive after a crash, while reclaim looks for what is not.
//
// Reclaim walks the tree and marks what it reaches. Operations could hide things from it, so they
// report here too: whatever has been allocated or freed since the mount is marked, and so left
// alone, and whatever inode has been loaded, as any that moves or is open must be, will be walked.
//
// Its lock is the last in the lock order.
#pragma once

#include <memory>
#include <optional>
#include <unordered_set>
#include <vector>

#include "base/locks.h"
#include "structures/draft.h"

namespace pmfuse {

class Census {
 public:
  // Until then, the reports below cost one load.
  void begin(std::uint64_t extent_count);
  void end();
  bool is_active() const { return active_.load(std::memory_order_acquire); }

  void report(const Delta& delta) {
    if (is_active()) mark_all(delta);
  }
  // Marks the inode and, the first time, lists it to be walked.
  void report_inode(Offset inode) {
    if (is_active()) discover(inode);
  }

  void mark(const Allocation& object);
  // Also true once the census has ended.
  bool is_marked(Offset object) const;
  bool was_destroyed(Offset inode) const;
  std::optional<Offset> next_inode();

 private:
  using ExtentMarks = std::array<std::uint64_t, kPagesPerExtent>;  // A bit for each line.

  void mark_all(const Delta& delta);
  void discover(Offset inode);
  bool mark_locked(const Allocation& object);

  std::atomic<bool> active_{false};
  mutable Lock lock_;
  std::vector<std::unique_ptr<ExtentMarks>> marks_;
  std::vector<Offset> to_walk_;
  std::unordered_set<Offset> destroyed_;
};

}  // namespace pmfuse
