// Spares clients a system call in each direct call, with which they would ask whether any mount has
// changed (direct/client/mount_watch.h).
//
// The daemon cannot pass that news on itself, since a client could overtake it. So it has the
// kernel store it: an io_uring polls the table of mounts, and its ring lies in the MountBlock. The
// kernel raises the ring's flag for pending work before mount(2) returns, and the flag stays up
// until the daemon sets the alarm again. Where the kernel refuses (before Linux 6.5, or in many
// containers) the alarm is never set, and clients ask.
#pragma once

#include <linux/io_uring.h>

#include <memory>

#include "base/descriptor.h"
#include "direct/shared/mount_block.h"

namespace pmfuse {

// One thread must make it, use it and destroy it.
class MountAlarm {
 public:
  explicit MountAlarm(const MountBlock& block);
  ~MountAlarm() { unset(); }
  MountAlarm(const MountAlarm&) = delete;
  MountAlarm& operator=(const MountAlarm&) = delete;

  // Becomes readable when set() should be called.
  int bell() const { return bell_.get(); }
  void set();

 private:
  // What the ring asks for. It stays in the daemon's own memory, out of any client's reach.
  struct alignas(kPageBytes) Request {
    std::array<std::byte, sizeof(io_uring_sqe)> bytes;
  };

  void unset() { block_.header().alarm_count += block_.header().alarm_count % 2; }

  const MountBlock& block_;
  const Descriptor table_;
  const Descriptor bell_;
  const std::unique_ptr<Request> request_ = std::make_unique<Request>();
  io_uring_params layout_{};
  Descriptor ring_;
  bool is_polling_ = false;
};

}  // namespace pmfuse
