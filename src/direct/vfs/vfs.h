// Vfs does in the calling process what the kernel's VFS does for the mount: it turns calls by path
// into calls on inodes, with the checks, the errors and the order of errors of the Linux call of
// the same name. Both libpmfuse and the preload library are built on it.
//
// Every call is thread-safe, and acts for the calling thread's Credentials. In a client
// every call, and construction and destruction too, must lie within an Attachment::Call. The
// only exception thrown is
// std::bad_alloc.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <memory>
#include <string>
#include <string_view>

#include "core/fs/engine.h"
#include "direct/vfs/open_file.h"

namespace pmfuse::client {

class StageSet;

// Two error codes that the program never sees. Both mean that nothing has changed and that the
// kernel must make the call. So does kCachedElsewhere, for an inode that is the kernel's.
//
// A path leaves the tree by ".." at the root, an absolute symlink, another coffer or another mount.
inline constexpr int kLeavesTheTree = EBADR;
inline constexpr int kSpecialFile = EBADRQC;  // Only the kernel can open a FIFO or a device.

// A path, and the directory where a relative path starts. An absolute path starts at the root. The
// caller keeps a reference to `start`, which is the root or an OpenFile's inode. With
// AT_EMPTY_PATH, {inode, ""} means that inode, and `directory` is where it was opened, if known.
struct At {
  Ino start;
  std::string_view path;
  Ino directory = 0;
};

struct Settings {
  Ino root = kRootIno;
  // If true, the root is a directory of a mount, and a path can lead out of it. If false, paths
  // stay inside, as after chroot(2).
  bool is_subtree = false;
  dev_t device = 0;
  KernelView* kernel = nullptr;   // Null unless the tree is mounted too.
  unsigned long mount_flags = 0;  // As in statvfs(3), beside the kernel's.
  bool uses_pivots = true;        // Staged Lookup.
};

// Counted since the start, over the walks that had a stage (direct/vfs/staged_lookup.h).
struct WalkCounts {
  std::uint64_t walks = 0;
  std::uint64_t from_pivots = 0;  // Walks that began at a pivot or at a pivot's ancestor.
  std::uint64_t lookups = 0;      // Of directories on the way.
};

class Vfs {
 public:
  Vfs(Engine& engine, const Settings& settings);
  // No call may be running. The destructor gives the pivots' references back to the engine. If the
  // daemon has gone, call abandon() first, which drops them without calling the engine.
  ~Vfs();
  void abandon();

  Engine& engine() const { return engine_; }
  const Settings& settings() const { return settings_; }
  Ino root() const { return settings_.root; }
  WalkCounts walk_counts() const;

  // Supports O_PATH and O_TMPFILE too.
  Result<std::unique_ptr<OpenFile>> open(At at, int flags, mode_t mode = 0);
  // For a file or directory that this thread has open through the mount with those flags. It checks
  // nothing but that the path leads to `ino`, and otherwise gives ESTALE.
  Result<std::unique_ptr<OpenFile>> open_again(At at, Ino ino, int flags);

  Result<> mkdir(At at, mode_t mode);
  Result<> mknod(At at, mode_t mode, dev_t device);
  Result<> symlink(std::string_view target, At at);
  Result<> link(At from, At to, int flags = 0);  // AT_SYMLINK_FOLLOW, AT_EMPTY_PATH
  Result<> unlink(At at);
  Result<> rmdir(At at);
  Result<> rename(At from_path, At to_path, unsigned flags = 0);

  // From here on `flags` may have AT_SYMLINK_NOFOLLOW and AT_EMPTY_PATH.

  Result<Stat> stat(At at, int flags = 0);
  Result<> access(At at, int wanted, int flags = 0);  // Also AT_EACCESS.
  Result<std::string> read_link(At at);
  Result<> chmod(At at, mode_t mode, int flags = 0);
  Result<> chown(At at, uid_t uid, gid_t gid, int flags = 0);
  Result<> set_times(At at, const timespec* times, int flags = 0);  // As utimensat(2).
  Result<> truncate(At at, off_t size);
  Result<struct statvfs> statvfs(At at, int flags = 0);

  Result<std::string> get_xattr(At at, std::string_view name, int flags = 0);
  Result<std::string> list_xattrs(At at, int flags = 0);  // Each name ends with a NUL.
  Result<> set_xattr(At at, std::string_view name, std::string_view value, int xattr_flags,
                     int flags = 0);
  Result<> remove_xattr(At at, std::string_view name, int flags = 0);

  // The attributes as stat(2) on the mount would give them.
  struct stat to_stat(const Stat& stat) const;

 private:
  friend class PathWalker;

  Engine& engine_;
  const Settings settings_;
  const std::unique_ptr<StageSet> stages_;
};

}  // namespace pmfuse::client
