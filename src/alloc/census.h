// What is known to be alive, while reclaim looks for what a crash or a dead client left.
//
// Reclaim walks the tree and marks what it reaches. Operations could hide things from it, so they
// report here too: whatever is allocated or freed meanwhile is marked, and so left alone, and
// whatever inode is loaded, as any that moves or is open must be, will be walked.
//
// It is four sparse bitmaps with no lock, so processes can share it, and die at any point.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "alloc/allocation.h"

namespace pmfuse {

class Census {
 public:
  static std::uint64_t bytes_for(std::uint64_t extent_count);

  // In memory of its own, which it takes only if it begins.
  explicit Census(std::uint64_t extent_count);
  // In whole pages of shared memory.
  Census(std::uint64_t extent_count, std::atomic<bool>& active, std::byte* memory);
  ~Census();
  Census(const Census&) = delete;
  Census& operator=(const Census&) = delete;

  // No report to an earlier census may still be under way.
  void begin();
  void end();
  bool is_active() const { return active_.load(); }

  // Until it begins, a report costs one load.
  void report_freed(const Allocation& object);
  // Marks the inode and, the first time, lists it to be walked.
  void report_inode(Offset inode) {
    if (is_active()) discover(inode);
  }

  void mark(const Allocation& object);
  // Also true once the census has ended.
  bool is_marked(Offset object) const;
  bool was_destroyed(Offset inode) const;
  // For one thread at a time.
  std::optional<Offset> next_inode();

 private:
  using Word = std::atomic<std::uint64_t>;

  void discover(Offset inode);
  void forget_all();
  // A bit for each line; two for each place where an inode could be; one for each extent.
  Word* marks() const { return memory_; }
  Word* destroyed() const;
  Word* wanted() const;
  Word* wanted_extents() const;

  const std::uint64_t extent_count_;
  const bool is_shared_;
  std::atomic<bool> own_active_{false};
  std::atomic<bool>& active_;
  Word* memory_ = nullptr;
  std::vector<Offset> to_walk_;
};

}  // namespace pmfuse
