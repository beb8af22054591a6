// What the kernel has of a tree that is also mounted, as far as a direct call must know. The rule
// behind it is in direct/shared/membership.h.
#pragma once

#include <string_view>

#include "core/fs/types.h"

namespace pmfuse::client {

class KernelView {
 public:
  virtual ~KernelView() = default;

  // Only the kernel may change the attributes and the names of an inode that it holds.
  virtual bool holds(Ino ino) const = 0;
  // Whether a file's bytes or a directory's entries may be changed: it is not held, or is leased.
  virtual bool may_change_content(Ino ino) const = 0;
  // Or stores through a direct mapping. Either way an fsync must go through the mount.
  virtual bool may_have_dirty_pages(Ino file) const = 0;
  // True if that holds for the directory, and for the file in it unless that is 0. A file needs its
  // directory too, since a watcher of the directory must hear of its changes. If not, this may ask
  // the daemon for them, and wait a moment. `bytes` is what the call would write.
  virtual bool claim(Ino directory, Ino file = 0, bool has_own_open = false,
                     std::size_t bytes = 0) = 0;
  // The directory to which the inode was last renamed while the coffer was shared, or 0.
  virtual Ino moved_to(Ino ino) const = 0;
  // For an open inode, which was in `directory` and may have moved since.
  bool claim_new_directory(Ino ino, Ino directory) {
    const Ino now = moved_to(ino);
    return now == 0 || now == directory || claim(now);
  }

  // These two may make a system call.

  virtual unsigned long mount_flags() = 0;  // As in statvfs(3).
  // True if another file system may be mounted on one of the path's names.
  virtual bool meets_mount_point(std::string_view path) = 0;

  // A mount cannot go read-only while a file is open for writing.
  virtual void count_writers(int change) = 0;
};

}  // namespace pmfuse::client
