// Shadows: direct access by way of a descriptor that the kernel has on the mount. Such a descriptor
// was inherited, opened before the process attached, or converted. Once it has been used often
// enough, the library opens the same inode directly, as its shadow.
//
// The kernel's descriptor stays where it is, and keeps the offset and the flags. So any call can go
// to the kernel at any time, with no conversion. A directory's shadow is where paths start. A
// file's serves reads and writes, and for writes needs a lease (fuse/leases.h).
//
// Under a lease the kernel does not learn that the file grows. That is safe while this process
// alone has the description, since the library ends the lease before any call that depends on the
// size. Such a description is called private, and only it is written directly: a process that died
// between moving a shared offset and writing would leave a hole for the next writer. One that is
// write-only, as after a shell's `>`, becomes private if the daemon finds no other descriptor of
// it.
#pragma once

#include "direct/preload/descriptor_table.h"

namespace pmfuse::preload {

struct ShadowSlot {
  std::atomic<Description*> shadow;  // Writers hold descriptor_table_lock.
  std::atomic<std::uint16_t> heat;   // Rises with each call that the kernel serves.
  std::atomic<bool> is_private;
  std::atomic<bool> was_shared;     // By this process, so it never becomes private again.
  std::atomic<bool> is_unfit;       // It is not worth looking at again.
  std::atomic<bool> may_be_leased;  // The kernel may have its size wrong.
  std::atomic<bool> is_lockable;    // ready_to_lock() has prepared it for the process's locks.
};

inline constexpr int kShadowSlotCount = 1 << 14;
extern constinit std::array<ShadowSlot, kShadowSlotCount> shadow_slots;

inline ShadowSlot* shadow_slot_of(int fd) {
  return static_cast<unsigned>(fd) < kShadowSlotCount ? &shadow_slots[fd] : nullptr;
}
inline bool has_shadow(int fd) {
  const ShadowSlot* const slot = shadow_slot_of(fd);
  return slot != nullptr && slot->shadow.load(std::memory_order_acquire) != nullptr;
}

// These take their own guard and lock, and `fd` may be any number.

// Counts calls that the kernel is about to serve, and makes the shadow once they add up. A path and
// a small read weigh 1, and a write kWriteWeight. Returns whether there is a shadow.
inline constexpr unsigned kWriteWeight = 8;
bool warm_file(int fd, unsigned weight);
bool warm_directory(int fd);
// For a number that is being closed, or that the kernel has just given out.
void forget_number(int fd, bool is_private = false);
void forget_numbers(unsigned first, unsigned last);
// A file that is mapped directly can be leased by way of one descriptor while others are open. So
// from here on, sharing any private descriptor ends its file's lease.
void note_direct_mapping();
// Some descriptor is about to go to another process. None becomes private from here on.
void note_handing_on();
// For a description that is about to be shared, or used in a way that depends on its size.
void share_description(int fd);
// The same for all, or with `only_inherited` for those that survive an exec.
void share_descriptions(bool only_inherited);
// Before the kernel serves a call that the file's shadow could not, or changes its flags.
void leave_lease(int fd, bool drops_shadow = false);
void note_lockable(int fd);
void forget_lockable();

// These need a ReentryGuard and descriptor_table_lock.
void forget_number_locked(int fd, bool is_private = false);
void share_descriptions_locked(bool only_inherited);

}  // namespace pmfuse::preload
