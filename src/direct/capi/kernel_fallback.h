// What the C API leaves to the kernel: paths that leave the attached directory, and changes to
// inodes that are the kernel's. All of it is slow, and must be done outside FsContext::call().
#pragma once

#include <string>

#include "direct/client/attachment.h"
#include "direct/vfs/open_file.h"

namespace pmfuse::client {

// The attached directory, as the mount had it at the time.
struct MountedRoot {
  bool is_in_place() const;

  std::string path;
  dev_t device = 0;
  Ino ino = 0;
};

// For kLeavesTheTree: returns a path to the same file that stays inside the root, or EXDEV if the
// file is outside. `follows` says whether to follow a symlink at the end.
Result<std::string> path_within(const MountedRoot& root, std::string_view path, bool follows);

// What to put before a path from the root, so that the kernel can follow it.
class KernelPrefix {
 public:
  // `attachment` may be null.
  static Result<KernelPrefix> find(const MountedRoot& root, Attachment* attachment);
  std::string operator+(std::string_view path) const { return text_ + '/' + std::string(path); }

 private:
  std::string text_;
  Descriptor moved_root_{-1};
};

// Runs `body` where it can open and close files without dropping the process's POSIX locks on them.
Result<long> with_own_descriptors(absl::FunctionRef<Result<long>()> body);

// For kUseTheMount: opens the file through the mount, runs `system_call` on that descriptor and
// returns its result. With `moves_offset` the descriptor starts at the file's offset, and the
// file's offset is updated afterwards.
Result<long> through_mount(Attachment& attachment, OpenFile& file, bool moves_offset,
                           absl::FunctionRef<long(int fd)> system_call);

inline Result<long> result_of_system_call(long value) {
  if (value < 0) return refuse(errno);
  return value;
}

}  // namespace pmfuse::client
