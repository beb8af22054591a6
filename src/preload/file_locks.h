// File locks are the kernel's, so that every process sees them, while the file's I/O stays direct.
//
// A lock needs a true descriptor, so the placeholder is replaced by one that caches nothing, and
// the description is then "backed". The trap is that closing any true descriptor of a file releases
// all the process's POSIX locks on it, and replacing a placeholder ends by closing one. Hence the
// rule:
//
//   A process that may hold POSIX locks on a file has no placeholder for it.
//
// Before the first such lock, every description of the file is backed, and later opens are backed
// from the start. Converting a backed description opens and closes nothing.
#pragma once

#include <sys/types.h>

#include "base/result.h"
#include "preload/table.h"

namespace pmfuse::preload {

// Makes `fd`, which may be any descriptor, ready for a lock call, for as long as it lives.
class LockCall {
 public:
  enum Owner { kProcess, kDescription };
  LockCall(int fd, Owner owner);
  ~LockCall();
  LockCall(const LockCall&) = delete;
  LockCall& operator=(const LockCall&) = delete;

  // If false, errno is set.
  explicit operator bool() const { return is_ready_; }

 private:
  bool is_counted_ = false;
  bool is_ready_ = true;
};

// The rest is called inside the library.

// What is open when a coffer is attached may have been locked before, even before an exec.
void expect_locks_on_open_files(dev_t device);
// These two need table_lock. The second is for when one of its true descriptors is closed.
bool may_hold_locks(const Description& description);
void expect_no_locks(const Description& description);
// In the child of a fork, which inherits none.
void forget_locks();

}  // namespace pmfuse::preload
