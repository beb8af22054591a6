// Follows the mount through which a client has attached: its flags, and the mounts on top of it.
//
// The kernel tells nobody's daemon of either, and both are each namespace's own. So the client
// keeps /proc/self/mountinfo open, where poll(2) shows that something has changed. In the daemon's
// namespace it need not ask while the daemon's alarm is silent (direct/daemon/mount_alarm.h).
#pragma once

#include <atomic>
#include <string>
#include <vector>

#include "base/descriptor.h"
#include "base/locks.h"
#include "base/result.h"
#include "direct/shared/mount_block.h"
#include "media/device/system_files.h"

namespace pmfuse {

class MountWatch {
 public:
  // For the mount that shows `path`, which has no symlink, and is on `device`.
  Outcome<> start(const std::string& path, dev_t device);
  // Makes the answers below current.
  void refresh(const MountBlock& block);

  unsigned long flags() const { return flags_; }  // As in statvfs(3).
  // Rises whenever any mount has changed.
  std::uint64_t change_count() const { return change_count_; }
  // Names alone are compared, since a false alarm only sends a call to the kernel.
  bool meets_mount_point(std::string_view path);

  Lock lock;  // Guards the descriptor and the names.
  Descriptor table;

 private:
  void take_in(const std::vector<MountEntry>& mounts);

  int id_ = -1;
  std::uint64_t namespace_ = 0;
  std::atomic<std::uint64_t> stamp_{0};  // The MountBlock's, from before the last poll.
  std::atomic<unsigned long> flags_{0};
  std::atomic<std::uint64_t> change_count_{0};
  std::atomic<bool> has_names_{false};
  std::vector<std::string> names_;  // Of the mount points on this mount, sorted.
};

}  // namespace pmfuse
