// Making, removing and moving names, and the working directory.

#include <unistd.h>

#include <climits>

#include "preload/convert.h"
#include "preload/route.h"
#include "share/directory_changes.h"

namespace pmfuse::preload {
namespace {

Answer direct_mkdir(int directory, const char* path, mode_t mode) {
  return on_path(directory, path, Kind::kName,
                 [&](FileSystem& files, At at) -> Reply { return files.mkdir(at, mode); });
}

Answer direct_mknod(int directory, const char* path, mode_t mode, dev_t device) {
  return on_path(directory, path, Kind::kName, [&](FileSystem& files, At at) -> Reply {
    // The kernel has rules of its own about who makes devices.
    if (S_ISCHR(mode) || S_ISBLK(mode)) return refuse(client::kSpecialFile);
    return files.mknod(at, mode, device);
  });
}

Answer direct_symlink(const char* target, int directory, const char* path) {
  return on_path(directory, path, Kind::kName, [&](FileSystem& files, At at) -> Reply {
    return target != nullptr ? files.symlink(target, at) : refuse(EFAULT);
  });
}

// A coffer's root has its name in the directory outside.
bool is_root(At at) { return at.path == "/"; }

Answer direct_unlink(int directory, const char* path, int flags) {
  return on_path(directory, path, Kind::kName, [&](FileSystem& files, At at) -> Reply {
    if (is_root(at)) return refuse(client::kLeavesTheTree);
    if ((flags & ~AT_REMOVEDIR) != 0) return refuse(EINVAL);
    return flags != 0 ? files.rmdir(at) : files.unlink(at);
  });
}

Answer direct_remove(const char* path) {
  return on_path(AT_FDCWD, path, Kind::kName, [&](FileSystem& files, At at) -> Reply {
    if (is_root(at)) return refuse(client::kLeavesTheTree);
    const Result<> unlinked = files.unlink(at);
    return unlinked || unlinked.error() != EISDIR ? unlinked : files.rmdir(at);
  });
}

Answer direct_link(int from_directory, const char* from, int to_directory, const char* to,
                   int flags) {
  return on_paths(from_directory, from, to_directory, to,
                  [&](FileSystem& files, At source, At destination) -> Reply {
                    if (is_root(destination)) return refuse(client::kLeavesTheTree);
                    return files.link(source, destination, flags);
                  });
}

// The kernel learns that a directory has moved only when it next looks up the new name. Until then
// getcwd, in any process that stands below it, would give the old one.
void show_kernel(int directory, const char* path) {
  const int saved_errno = errno;
  const bool is_ready = convert_for_path(directory, path);
  const Inside inside;
  if (is_ready) ::faccessat(directory, path, F_OK, AT_SYMLINK_NOFOLLOW);
  errno = saved_errno;
}

Answer direct_rename(int from_directory, const char* from, int to_directory, const char* to,
                     unsigned flags) {
  bool has_moved_directory = false;
  const Answer answer = on_paths(
      from_directory, from, to_directory, to,
      [&](FileSystem& files, At source, At destination) -> Reply {
        if (is_root(source) || is_root(destination)) return refuse(client::kLeavesTheTree);
        const DirectoryChanges& changes = files.engine().directory_changes();
        const std::uint64_t before = changes.count();
        PMFUSE_TRY(files.rename(source, destination, flags));
        if (changes.count() == before) return 0;
        const Result<Stat> moved = files.stat(destination, AT_SYMLINK_NOFOLLOW);
        has_moved_directory = (moved && S_ISDIR(moved->mode)) || (flags & RENAME_EXCHANGE) != 0;
        return 0;
      });
  if (has_moved_directory) {
    show_kernel(to_directory, to);
    if ((flags & RENAME_EXCHANGE) != 0) show_kernel(from_directory, from);
  }
  return answer;
}

Answer direct_readlink(int directory, const char* path, char* buffer, std::size_t room) {
  return on_path(directory, path, Kind::kStat, [&](FileSystem& files, At at) -> Reply {
    if (buffer == nullptr || room == 0 || room > INT_MAX) return refuse(kNotServed);
    return static_cast<long>(PMFUSE_TRY(files.read_link(at)).copy(buffer, room));
  });
}

int changed_directory(int result) {
  if (result == 0) note_new_working_directory();
  return result;
}

}  // namespace

PMFUSE_SERVE(int, mkdir, (const char* path, mode_t mode), (path, mode),
             direct_mkdir(AT_FDCWD, path, mode))
PMFUSE_SERVE(int, mkdirat, (int directory, const char* path, mode_t mode), (directory, path, mode),
             direct_mkdir(directory, path, mode))
PMFUSE_SERVE(int, mknod, (const char* path, mode_t mode, dev_t device), (path, mode, device),
             direct_mknod(AT_FDCWD, path, mode, device))
PMFUSE_SERVE(int, mknodat, (int directory, const char* path, mode_t mode, dev_t device),
             (directory, path, mode, device), direct_mknod(directory, path, mode, device))
PMFUSE_SERVE(int, mkfifo, (const char* path, mode_t mode), (path, mode),
             direct_mknod(AT_FDCWD, path, mode | S_IFIFO, 0))
PMFUSE_SERVE(int, mkfifoat, (int directory, const char* path, mode_t mode), (directory, path, mode),
             direct_mknod(directory, path, mode | S_IFIFO, 0))
// What programs built for a glibc before 2.33 call.
PMFUSE_REPLACE(int, __xmknodat,
               (int /*version*/, int directory, const char* path, mode_t mode, dev_t* device)) {
  return stand_in_mknodat(directory, path, mode, *device);
}

PMFUSE_SERVE(int, symlink, (const char* target, const char* path), (target, path),
             direct_symlink(target, AT_FDCWD, path))
PMFUSE_SERVE(int, symlinkat, (const char* target, int directory, const char* path),
             (target, directory, path), direct_symlink(target, directory, path))
PMFUSE_SERVE(int, link, (const char* from, const char* to), (from, to),
             direct_link(AT_FDCWD, from, AT_FDCWD, to, 0))
PMFUSE_SERVE(int, linkat,
             (int from_directory, const char* from, int to_directory, const char* to, int flags),
             (from_directory, from, to_directory, to, flags),
             direct_link(from_directory, from, to_directory, to, flags))

PMFUSE_SERVE(int, unlink, (const char* path), (path), direct_unlink(AT_FDCWD, path, 0))
PMFUSE_SERVE(int, rmdir, (const char* path), (path), direct_unlink(AT_FDCWD, path, AT_REMOVEDIR))
PMFUSE_SERVE(int, unlinkat, (int directory, const char* path, int flags), (directory, path, flags),
             direct_unlink(directory, path, flags))
PMFUSE_SERVE(int, remove, (const char* path), (path), direct_remove(path))

PMFUSE_SERVE(int, rename, (const char* from, const char* to), (from, to),
             direct_rename(AT_FDCWD, from, AT_FDCWD, to, 0))
PMFUSE_SERVE(int, renameat,
             (int from_directory, const char* from, int to_directory, const char* to),
             (from_directory, from, to_directory, to),
             direct_rename(from_directory, from, to_directory, to, 0))
PMFUSE_SERVE(int, renameat2,
             (int from_directory, const char* from, int to_directory, const char* to,
              unsigned flags),
             (from_directory, from, to_directory, to, flags),
             direct_rename(from_directory, from, to_directory, to, flags))

PMFUSE_SERVE(ssize_t, readlink, (const char* path, char* buffer, size_t room), (path, buffer, room),
             direct_readlink(AT_FDCWD, path, buffer, room))
PMFUSE_SERVE(ssize_t, readlinkat, (int directory, const char* path, char* buffer, size_t room),
             (directory, path, buffer, room), direct_readlink(directory, path, buffer, room))
PMFUSE_SERVE(ssize_t, __readlink_chk,
             (const char* path, char* buffer, size_t room, size_t true_room),
             (path, buffer, room, true_room),
             room <= true_room ? direct_readlink(AT_FDCWD, path, buffer, room) : Answer())
PMFUSE_SERVE(ssize_t, __readlinkat_chk,
             (int directory, const char* path, char* buffer, size_t room, size_t true_room),
             (directory, path, buffer, room, true_room),
             room <= true_room ? direct_readlink(directory, path, buffer, room) : Answer())

// The kernel keeps the working directory, for the calls and the children that it serves.
PMFUSE_INTERPOSE(int, chdir, (const char* path)) {
  return convert_for_path(AT_FDCWD, path) ? changed_directory(PMFUSE_NEXT(chdir)(path)) : -1;
}
PMFUSE_INTERPOSE(int, fchdir, (int fd)) {
  return convert(fd, Cause::kPath) ? changed_directory(PMFUSE_NEXT(fchdir)(fd)) : -1;
}

}  // namespace pmfuse::preload
