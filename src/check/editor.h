// How a repair writes: whole words, inodes by their idle twin, and new objects in unclaimed space.
// Everything is flushed as it is stored, and becomes durable at the next fence().
#pragma once

#include "check/survey.h"

namespace pmfuse {

// Where a repair gets what belongs to the pool as a whole.
class Supplier {
 public:
  // A free extent, which that coffer's view of the pool can hold objects in from now on.
  virtual std::optional<std::uint32_t> take_extent(CofferId id) = 0;
  virtual std::uint64_t take_generation() = 0;

 protected:
  ~Supplier() = default;
};

class Editor {
 public:
  // Allocates from what the survey's claims leave free, and adds to them.
  Editor(Supplier& supplier, Survey& survey)
      : supplier_(supplier),
        pool_(survey.territory.pool),
        coffer_(survey.territory.id),
        quota_extents_(survey.state.quota_extents),
        claims_(survey.claims) {}

  const Pool& pool() const { return pool_; }
  CofferId coffer() const { return coffer_; }

  void store(Offset offset, std::uint64_t word);
  void write(Offset offset, const void* from, std::size_t bytes);
  // Stores a durable word, and clears the latest one so that it cannot override it.
  void store_link(Offset link, std::uint64_t word);
  void set_link(Offset link, Pointer pointer) { store_link(link, seal(pointer.bits())); }
  // Throws Damage if the medium has failed.
  void fence();

  // The two halves of a change to an inode. There must be a fence between them.
  void write_twin(Offset inode, const InodeEdit& edit);
  void select_twin(Offset inode, const InodeEdit& edit);
  // An inode that belongs to whoever runs the repair, with a generation of its own.
  InodeEdit new_inode(std::uint16_t mode);
  InodeEdit new_gate(CofferId child);

  // Nothing if the coffer is full. The stored maps change only in write_maps().
  std::optional<Offset> allocate(PageKind kind);
  void release(Claim claim);
  void reassign(Claim data);
  // Makes the maps and their words in the table say what the claims do, durably.
  void write_maps();

 private:
  void update(Offset offset, std::uint64_t word);
  bool grow();

  Supplier& supplier_;
  const Pool& pool_;
  const CofferId coffer_;
  const std::uint64_t quota_extents_;
  Claims& claims_;
  std::vector<std::uint32_t> extents_ = claims_.extents();
  // For each kind of slot, how many pages of those extents have no room.
  std::array<std::uint64_t, static_cast<int>(PageKind::kLines8) + 1> cursors_{};
};

}  // namespace pmfuse
