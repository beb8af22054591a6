// A view of a bitmap that has a bit for each place where an inode could be. It needs no lock, so
// processes can share it.
#pragma once

#include <atomic>

#include "format/layout.h"

namespace pmfuse {

class InodeBits {
 public:
  static std::uint64_t bytes_for(std::uint64_t pool_bytes) { return pool_bytes / kInodeBytes / 8; }

  // Without `words` there is no bitmap, and set() does nothing.
  explicit InodeBits(std::atomic<std::uint64_t>* words) : words_(words) {}
  InodeBits() = default;

  bool has(Offset inode) const { return (word_of(inode).load() & bit_of(inode)) != 0; }
  void set(Offset inode, bool value) const {
    if (words_ == nullptr) return;
    value ? word_of(inode).fetch_or(bit_of(inode)) : word_of(inode).fetch_and(~bit_of(inode));
  }

 private:
  std::atomic<std::uint64_t>& word_of(Offset inode) const {
    return words_[inode / kInodeBytes / 64];
  }
  static std::uint64_t bit_of(Offset inode) { return 1ULL << inode / kInodeBytes % 64; }

  std::atomic<std::uint64_t>* words_ = nullptr;
};

}  // namespace pmfuse
