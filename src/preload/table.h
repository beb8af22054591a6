// What stands behind each descriptor number.
//
// A file that is open directly still has a number from the kernel, so that dup and the lowest-free
// rule hold. That descriptor is a placeholder: O_PATH on a socket that nobody has. Whatever reaches
// the kernel unseen fails on it, and opening it again by /proc fails too.
//
// Locks are taken in this order: atlas_lock, table_lock, a Description's, attachments_lock,
// heap_lock.
#pragma once

#include <fcntl.h>

#include <array>
#include <atomic>
#include <memory>
#include <string>

#include <absl/functional/function_ref.h>

#include "base/locks.h"
#include "client/open_file.h"

namespace pmfuse::preload {

class DirectCoffer;

// An open file description, shared by the numbers that dup has made of it. Its memory is reused but
// never freed, so a call may lock it first and check afterwards that its slot still names it.
struct Description {
  Lock lock;  // Shared by calls; exclusive to move the offset, to convert and to close.
  DirectCoffer* coffer = nullptr;  // Which it is a user of.
  std::unique_ptr<client::OpenFile> file;
  std::string path;  // From the coffer's root, when it was opened. Only a hint.

  // Under table_lock.
  int numbers = 0;
  bool is_backed = false;  // Its numbers are true descriptors, for locks only: see file_locks.h.
  Description* next_spare = nullptr;
};

// A slot holds a Description, null for a descriptor of the kernel's, or one of these.
inline Description* const kConvertedSlot = reinterpret_cast<Description*>(1);  // The kernel's now.
inline Description* const kHiddenSlot = reinterpret_cast<Description*>(2);     // The library's own.
inline bool is_direct(const Description* slot) {
  return reinterpret_cast<std::uintptr_t>(slot) > 2;
}

// Higher numbers are always the kernel's. So are 0, 1 and 2, which libc writes to unseen.
inline constexpr int kSlotCount = 1 << 16;
inline bool can_be_direct(int fd) { return fd > 2 && fd < kSlotCount; }

extern constinit std::array<std::atomic<Description*>, kSlotCount> slots;
// The working directory, if it is in a coffer. It changes under atlas_lock.
extern constinit std::atomic<Description*> working_slot;

inline Description* slot_of(int fd) {
  if (static_cast<unsigned>(fd) >= kSlotCount) return nullptr;
  return slots[fd].load(std::memory_order_acquire);
}
bool has_direct_descriptors();
bool has_hidden_descriptors();
int end_of_slots();  // Those from here on have always been null.

// The rest is called inside the library.

// Guards every change to the slots of direct descriptors, and to what the kernel has at their
// numbers.
extern Lock table_lock;

void set_slot(int fd, Description* slot);
// Visits each number that has a Description, under table_lock.
void for_each_direct(absl::FunctionRef<void(int fd, Description&)> visit);

bool prepare_placeholders();
// At the lowest free number, or -1 with errno.
int make_placeholder(bool closes_on_exec);
// Moves a hidden descriptor out of the program's way. Under table_lock.
Result<> vacate(int fd);

// With no number yet. It takes over a use of the coffer. Under table_lock, like the next three.
Description& make_description(DirectCoffer& coffer);
void add_number(int fd, Description& description);
// Forgets what `fd` stood for, and closes the file if that was its last number.
void drop_number(int fd);
void close_description(Description& description);

// In the child of a fork, where no engine may be called.
void forget_descriptions();

}  // namespace pmfuse::preload
