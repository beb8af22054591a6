// The descriptor table: one slot for each descriptor number, which says whether the kernel or the
// library serves it.
//
// A file that is open directly still has a number from the kernel, so that dup and the lowest-free
// rule hold. The kernel's descriptor at that number is a placeholder: O_PATH on a closed socket. A
// system call that bypasses the wrappers fails on a placeholder, and so does reopening it by /proc.
//
// Locks are taken in this order: mount_table_lock, descriptor_table_lock, a Description's lock,
// attachments_lock, heap_lock.
#pragma once

#include <fcntl.h>

#include <array>
#include <atomic>
#include <memory>
#include <string>

#include <absl/functional/function_ref.h>

#include "base/locks.h"
#include "direct/vfs/open_file.h"

namespace pmfuse::preload {

class DirectCoffer;

// An open file description, shared by the numbers that dup has made of it. Thread A may read a slot
// just before thread B closes the file. So a Description is reused but never freed: A can still
// lock it, and then checks that the slot still points to it.
struct Description {
  Lock lock;  // Shared by calls; exclusive to move the offset, to convert and to close.
  DirectCoffer* coffer = nullptr;  // The description counts as one user of the coffer.
  std::unique_ptr<client::OpenFile> file;

  // Under descriptor_table_lock.
  int numbers = 0;
  Description* next_spare = nullptr;
};

// A slot holds a Description, null for an ordinary kernel descriptor, or one of two marks: for a
// descriptor that has been converted, and for one that the library itself uses.
inline Description* const kConvertedSlot = reinterpret_cast<Description*>(1);  // The kernel's now.
inline Description* const kInternalSlot = reinterpret_cast<Description*>(2);   // The library's own.
inline bool is_direct(const Description* slot) {
  return reinterpret_cast<std::uintptr_t>(slot) > 2;
}

// Numbers from kSlotCount on are never direct. Nor are 0, 1 and 2, which libc's streams use without
// passing a wrapper.
inline constexpr int kSlotCount = 1 << 16;
inline bool can_be_direct(int fd) { return fd > 2 && fd < kSlotCount; }

extern constinit std::array<std::atomic<Description*>, kSlotCount> slots;
// The working directory, if it is in a coffer. Writers hold mount_table_lock.
extern constinit std::atomic<Description*> working_slot;

inline Description* slot_of(int fd) {
  if (static_cast<unsigned>(fd) >= kSlotCount) return nullptr;
  return slots[fd].load(std::memory_order_acquire);
}
bool has_direct_descriptors();
bool has_internal_descriptors();
int end_of_slots();  // The slots from this number on have always been null.

// The rest needs a ReentryGuard.

// Guards every change to the slots of direct descriptors, and to what the kernel has at their
// numbers.
extern Lock descriptor_table_lock;

void set_slot(int fd, Description* slot);
// Visits each number that has a Description, under descriptor_table_lock.
void for_each_direct(absl::FunctionRef<void(int fd, Description&)> visit);

bool prepare_placeholders();
// Makes a placeholder at the lowest free number, or returns -1 with errno set.
int make_placeholder(bool closes_on_exec);
// Moves one of the library's own descriptors away from `fd`, a number that the program wants. Needs
// descriptor_table_lock.
Result<> move_internal_descriptor(int fd);

// Makes a description with no number yet, which takes over one use of the coffer from the caller.
// This function and the next three need descriptor_table_lock.
Description& make_description(DirectCoffer& coffer);
void add_number(int fd, Description& description);
// Clears the slot of `fd`, and closes the file if that was its last number.
void drop_number(int fd);
void close_description(Description& description);

// Called in the child of a fork, which has no mapping of the pool and so must not call the engine.
void forget_descriptions();

}  // namespace pmfuse::preload
