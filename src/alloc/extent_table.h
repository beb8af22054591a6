// Who owns each 2 MiB extent. A coffer takes one in the latest view by a call here; it becomes
// the coffer's on the medium when the first object in it is persisted (Allocator::claim).
#pragma once

#include <optional>
#include <vector>

#include "base/locks.h"
#include "format/pool.h"

namespace pmfuse {

class ExtentTable {
 public:
  // Reads one word for each extent. An extent whose word is damaged belongs to nobody.
  explicit ExtentTable(const Pool& pool);

  const std::optional<Damage>& damage() const { return damage_; }
  // The extents that the root coffer had when the table was read.
  const std::vector<std::uint32_t>& owned_at_mount() const { return owned_at_mount_; }

  // The lowest free extent, so that a pool fills from the front, where it is faulted in first.
  std::optional<std::uint32_t> take();
  std::uint64_t free_extents() const;
  // The pages that objects could use in all free extents.
  std::uint64_t free_pages() const;

 private:
  const Pool& pool_;
  std::optional<Damage> damage_;
  std::vector<std::uint32_t> owned_at_mount_;

  mutable Lock lock_;
  std::vector<std::uint32_t> free_;  // Highest first.
};

}  // namespace pmfuse
