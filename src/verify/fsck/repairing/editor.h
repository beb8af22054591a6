// How a repair writes: whole words, inodes by their idle twin, and new objects in unclaimed space.
// Everything is flushed as it is stored, and becomes durable at the next fence().
#pragma once

#include "verify/fsck/check_coffer.h"

namespace pmfuse {

// Where a repair gets what belongs to the pool as a whole.
class PoolAllocator {
 public:
  // A free extent, which that coffer's view of the pool can hold objects in from now on.
  virtual std::optional<std::uint32_t> take_extent(CofferId id) = 0;
  virtual std::uint64_t take_generation() = 0;

 protected:
  ~PoolAllocator() = default;
};

class Editor {
 public:
  // Allocates from the space that the check's claims leave free, and adds to the claims.
  Editor(PoolAllocator& allocator, CheckResult& result)
      : allocator_(allocator),
        pool_(result.scope.pool),
        coffer_(result.scope.id),
        quota_extents_(result.state.quota_extents),
        claims_(result.claims) {}

  const Pool& pool() const { return pool_; }
  CofferId coffer() const { return coffer_; }

  void store(Offset offset, std::uint64_t word);
  void write(Offset offset, const void* from, std::size_t bytes);
  // Stores a durable word, and clears the latest one so that no view overrides the new word.
  void store_link(Offset link, std::uint64_t word);
  void set_link(Offset link, Pointer pointer) { store_link(link, seal(pointer.bits())); }
  // For a link that still means the same object. It keeps a page's checksum.
  void correct_link(Offset link, Pointer pointer);
  // Throws Damage if the medium has failed.
  void fence();

  // The two halves of a change to an inode. The caller fences between the two.
  void write_twin(Offset inode, const InodeEdit& edit);
  void select_twin(Offset inode, const InodeEdit& edit);
  // An inode that belongs to whoever runs the repair, with a generation of its own.
  InodeEdit new_inode(std::uint16_t mode);
  InodeEdit new_gate(CofferId child);

  // A slot, or a page of kData. Nothing if the coffer is full. The stored maps change only in
  // write_maps().
  std::optional<Offset> allocate(PageKind kind);
  void release(SpaceClaim claim);
  void reassign(SpaceClaim data);
  // Makes the maps and their words in the table say what the claims do, durably.
  void write_maps();

 private:
  void update(Offset offset, std::uint64_t word);
  bool grow();

  PoolAllocator& allocator_;
  const Pool& pool_;
  const CofferId coffer_;
  const std::uint64_t quota_extents_;
  ClaimedMaps& claims_;
  std::vector<std::uint32_t> extents_ = claims_.extents();
  // For each kind of object, how many pages of those extents have no room.
  std::map<PageKind, std::uint64_t> cursors_;
};

}  // namespace pmfuse
