// Wrappers that make, remove and move names, or change the working directory.

#include <unistd.h>

#include <climits>

#include "direct/preload/convert.h"
#include "direct/preload/route.h"

namespace pmfuse::preload {
namespace {

Answer direct_mkdir(int directory, const char* path, mode_t mode) {
  return on_path(directory, path, CallKind::kName,
                 [&](Vfs& vfs, At at) -> DirectResult { return vfs.mkdir(at, mode); });
}

Answer direct_mknod(int directory, const char* path, mode_t mode, dev_t device) {
  return on_path(directory, path, CallKind::kName, [&](Vfs& vfs, At at) -> DirectResult {
    // The kernel has rules of its own about who makes devices.
    if (S_ISCHR(mode) || S_ISBLK(mode)) return refuse(client::kSpecialFile);
    return vfs.mknod(at, mode, device);
  });
}

Answer direct_symlink(const char* target, int directory, const char* path) {
  return on_path(directory, path, CallKind::kName, [&](Vfs& vfs, At at) -> DirectResult {
    return target != nullptr ? vfs.symlink(target, at) : refuse(EFAULT);
  });
}

// The name of a coffer's root is in a directory outside the coffer, so only the kernel can change
// it.
bool is_root(At at) { return at.path == "/"; }

// Set once a rename has given EXDEV. mv then copies the file to another coffer and removes the
// original. A direct removal is durable at once, perhaps before the copy, and a crash would then
// lose both. The daemon persists the copy first, so from then on removals go through the mount.
constinit std::atomic<bool> may_be_moving_by_copy{false};

int note_rename(int result) {
  if (result != 0 && errno == EXDEV) may_be_moving_by_copy = true;
  return result;
}

enum class Removes { kFile, kDirectory, kEither };

Answer direct_removal(int directory, const char* path, Removes what) {
  return on_path(directory, path, CallKind::kName, [&](Vfs& vfs, At at) -> DirectResult {
    if (is_root(at)) return refuse(client::kLeavesTheTree);
    if (may_be_moving_by_copy) return refuse(kNotServed);
    if (what != Removes::kDirectory) {
      const Result<> unlinked = vfs.unlink(at);
      if (what == Removes::kFile || unlinked || unlinked.error() != EISDIR) return unlinked;
    }
    return vfs.rmdir(at);
  });
}

Answer direct_unlink(int directory, const char* path, int flags) {
  // The kernel refuses unknown flags before it looks at the path.
  if ((flags & ~AT_REMOVEDIR) != 0) return {};
  return direct_removal(directory, path, flags != 0 ? Removes::kDirectory : Removes::kFile);
}

Answer direct_link(int from_directory, const char* from, int to_directory, const char* to,
                   int flags) {
  return on_paths(from_directory, from, to_directory, to,
                  [&](Vfs& vfs, At source, At destination) -> DirectResult {
                    if (is_root(destination)) return refuse(client::kLeavesTheTree);
                    return vfs.link(source, destination, flags);
                  });
}

Answer direct_rename(int from_directory, const char* from, int to_directory, const char* to,
                     unsigned flags) {
  return on_paths(from_directory, from, to_directory, to,
                  [&](Vfs& vfs, At source, At destination) -> DirectResult {
                    if (is_root(source) || is_root(destination))
                      return refuse(client::kLeavesTheTree);
                    return vfs.rename(source, destination, flags);
                  });
}

Answer direct_readlink(int directory, const char* path, char* buffer, std::size_t room) {
  return on_path(directory, path, CallKind::kStat, [&](Vfs& vfs, At at) -> DirectResult {
    if (buffer == nullptr || room == 0 || room > INT_MAX) return refuse(kNotServed);
    return static_cast<long>(PMFUSE_TRY(vfs.read_link(at)).copy(buffer, room));
  });
}

int changed_directory(int result) {
  if (result == 0) note_new_working_directory();
  return result;
}

}  // namespace

// A sanitizer makes the folders of its log_path.
PMFUSE_INTERPOSE_EARLY(int, mkdir, (const char* path, mode_t mode), (path, mode)) {
  if (const Answer answer = direct_mkdir(AT_FDCWD, path, mode)) return static_cast<int>(*answer);
  return PMFUSE_NEXT(mkdir)(path, mode);
}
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
  return wrapper_mknodat(directory, path, mode, *device);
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
PMFUSE_SERVE(int, remove, (const char* path), (path),
             direct_removal(AT_FDCWD, path, Removes::kEither))

// NOLINTBEGIN(bugprone-macro-parentheses)
#define PMFUSE_RENAME(name, parameters, arguments, direct)                \
  PMFUSE_INTERPOSE(int, name, parameters) {                               \
    if (const Answer answer = (direct)) return static_cast<int>(*answer); \
    return note_rename(PMFUSE_NEXT(name) arguments);                      \
  }
// NOLINTEND(bugprone-macro-parentheses)
PMFUSE_RENAME(rename, (const char* from, const char* to), (from, to),
              direct_rename(AT_FDCWD, from, AT_FDCWD, to, 0))
PMFUSE_RENAME(renameat, (int from_directory, const char* from, int to_directory, const char* to),
              (from_directory, from, to_directory, to),
              direct_rename(from_directory, from, to_directory, to, 0))
PMFUSE_RENAME(renameat2,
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

// The kernel always changes the working directory, since its own calls and the process's children
// need it. The library then works out the new one at the next relative path.
PMFUSE_INTERPOSE(int, chdir, (const char* path)) {
  return convert_for_path(AT_FDCWD, path) ? changed_directory(PMFUSE_NEXT(chdir)(path)) : -1;
}
PMFUSE_INTERPOSE(int, fchdir, (int fd)) {
  return convert(fd, ConversionCause::kPath) ? changed_directory(PMFUSE_NEXT(fchdir)(fd)) : -1;
}

}  // namespace pmfuse::preload
