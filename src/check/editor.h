// How a repair writes: whole words, inodes by their idle twin, and new objects in unclaimed space.
// Everything is flushed as it is stored, and becomes durable at the next fence().
#pragma once

#include "check/survey.h"

namespace pmfuse {

class Editor {
 public:
  // Allocates from what `claims` leaves free, and adds to it.
  Editor(const Pool& pool, Claims& claims) : pool_(pool), claims_(claims) {}

  const Pool& pool() const { return pool_; }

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

  // Nothing if the pool is full. The stored maps change only in write_maps().
  std::optional<Offset> allocate(PageKind kind);
  void release(Claim claim);
  void reassign(Claim data);
  // Makes the maps and the extent table say what the claims do, durably.
  void write_maps();

 private:
  void update(Offset offset, std::uint64_t word);

  const Pool& pool_;
  Claims& claims_;
  // For each kind of slot, the page before which there is no room.
  std::array<Offset, static_cast<int>(PageKind::kLines8) + 1> cursors_{};
};

}  // namespace pmfuse
