#include "alloc/extent_table.h"

#include <mutex>

namespace pmfuse {

ExtentTable::ExtentTable(const Pool& pool) : pool_(pool) {
  const Medium& medium = pool.medium();
  for (std::uint64_t extent = pool.extent_count(); extent-- > pool.root_coffer();) {
    const Offset at = owner_word_at(extent);
    const std::uint64_t word = medium.is_lost(at, 8) ? 0 : medium.load(at);
    if (word == seal(pool.root_coffer())) {
      owned_at_mount_.push_back(extent);
    } else if (word != seal(kFreeExtent) || extent == pool.root_coffer()) {
      damage_ = Damage{at, "bad word in the extent table"};
    } else if (!medium.is_lost(extent * kExtentBytes, kPageBytes)) {
      free_.push_back(extent);
    }
  }
}

std::optional<std::uint32_t> ExtentTable::take() {
  const std::scoped_lock lock(lock_);
  if (free_.empty()) return std::nullopt;
  const std::uint32_t extent = free_.back();
  free_.pop_back();
  return extent;
}

std::uint64_t ExtentTable::free_extents() const {
  const std::scoped_lock lock(lock_);
  return free_.size();
}

std::uint64_t ExtentTable::free_pages() const {
  const std::scoped_lock lock(lock_);
  const bool has_backup_superblock = !free_.empty() && free_.front() == pool_.extent_count() - 1;
  return free_.size() * (kPagesPerExtent - 1) - (has_backup_superblock ? 1 : 0);
}

}  // namespace pmfuse
