// The C API's calls by path. Each has a body for the Vfs, and the system call that does the same
// through the mount.
#include <sys/xattr.h>
#include <unistd.h>

#include <cstring>
#include <shared_mutex>

#include "direct/capi/boundary.h"
#include "direct/capi/fs_context.h"
#include "direct/client/reopen.h"

namespace pmfuse::client {
namespace {

// What a call does with a symlink at the end of its path.
enum class LastLink { kKept, kFollowed };
enum class Changes { kNo, kYes };

struct PathCall {
  LastLink last;
  Changes changes;
};
constexpr PathCall kChangeName{LastLink::kKept, Changes::kYes};
constexpr PathCall kChangeFile{LastLink::kFollowed, Changes::kYes};
constexpr PathCall kAskFile{LastLink::kFollowed, Changes::kNo};

PathCall as_flags_say(int at_flags, Changes changes) {
  return {(at_flags & AT_SYMLINK_NOFOLLOW) != 0 ? LastLink::kKept : LastLink::kFollowed, changes};
}

template <class T>
Result<long> as_number(const Result<T>& result) {
  if (!result) return refuse(result.error());
  if constexpr (std::is_void_v<T>) {
    return 0;
  } else {
    return static_cast<long>(*result);
  }
}

// Runs `body` on the paths, or `by_kernel` on the same paths as the kernel must have them. A path
// that leaves the root may come back into it, so the kernel then resolves it and all starts again.
template <class Body, class ByKernel, class... Path>
Result<long> walk_paths(pmfuse_fs* fs, PathCall kind, const Body& body, const ByKernel& by_kernel,
                        Path... paths) {
  if (fs == nullptr) return refuse(EBADF);
  if ((!paths || ...)) return refuse(EFAULT);
  FsContext& context = *FsContext::of(fs);
  if (context.is_disowned()) return refuse(ENOTCONN);
  const auto through_kernel = [&](const auto&... texts) -> Result<long> {
    if (kind.changes == Changes::kYes && context.is_read_only()) return refuse(EROFS);
    const KernelPrefix root =
        PMFUSE_TRY(KernelPrefix::find(context.mounted_root(), context.attachment()));
    return by_kernel((root + texts).c_str()...);
  };
  const auto attempt = [&](const auto&... texts) -> Result<long> {
    if (context.is_guest()) return through_kernel(texts...);
    const Result<long> result = context.call([&] {
      Vfs& vfs = context.vfs();
      return as_number(body(vfs, At{vfs.root(), texts}...));
    });
    return result || result.error() != kUseTheMount ? result : through_kernel(texts...);
  };
  if (!context.is_guest()) {
    const Result<long> result = attempt(paths...);
    if (result || result.error() != kLeavesTheTree) [[likely]]
      return result;
  } else if (((*paths == '\0') || ...)) {
    return refuse(ENOENT);
  }

  const auto retry = [&](const auto&... inside) -> Result<long> {
    for (const Result<std::string>* path : {&inside...}) {
      if (!*path) return refuse(path->error());
    }
    return attempt(*inside...);
  };
  const Result<long> result =
      retry(path_within(context.mounted_root(), paths, kind.last == LastLink::kFollowed)...);
  if (!result && result.error() == kLeavesTheTree) return refuse(EXDEV);
  return result;
}

template <class T = int, class Body, class SystemCall, class... Path>
T with_paths(pmfuse_fs* fs, PathCall kind, const Body& body, const SystemCall& system_call,
             Path... paths) {
  const auto by_kernel = [&](auto... whole) {
    return result_of_system_call(system_call(whole...));
  };
  return at_boundary<T>([&] { return walk_paths(fs, kind, body, by_kernel, paths...); });
}

// The kernel makes, truncates or refuses the file, and the client then takes it up by its path.
Result<long> open_by_kernel(FsContext& context, At at, const char* whole, int flags, mode_t mode,
                            FileTable::File& file) {
  // A FIFO that has just taken the file's place must not make this wait.
  const Descriptor fd(open(whole, flags | O_CLOEXEC | O_NONBLOCK | O_NOCTTY, mode));
  struct stat status {};
  if (!fd || fstat(fd.get(), &status) != 0) return refuse(errno);
  if (!S_ISREG(status.st_mode)) return refuse(ENXIO);
  return context.call([&]() -> Result<long> {
    Result<std::unique_ptr<OpenFile>> opened = context.vfs().open_again(at, status.st_ino, flags);
    // If it has been renamed since, it is found by its number.
    if (!opened) opened = context.vfs().open_again({status.st_ino, ""}, status.st_ino, flags);
    file.direct = PMFUSE_TRY(std::move(opened));
    file.direct->path = at.path;
    return 0;
  });
}

Result<long> open_as_guest(const char* whole, int flags, mode_t mode, FileTable::File& file) {
  struct stat status {};
  const bool is_special = (flags & O_PATH) == 0 && stat(whole, &status) == 0 &&
                          !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode);
  if (is_special && (flags & O_EXCL) == 0) return refuse(ENXIO);
  file.mounted = Descriptor(open(whole, flags | O_CLOEXEC | O_NOCTTY, mode));
  return result_of_system_call(file.mounted.get());
}

Result<FileTable::File> open_path(pmfuse_fs* fs, const char* path, int flags, mode_t mode) {
  const bool keeps_link =
      (flags & O_NOFOLLOW) != 0 || (flags & (O_CREAT | O_EXCL)) == (O_CREAT | O_EXCL);
  const bool changes = (flags & (O_ACCMODE | O_CREAT | O_TRUNC)) != 0;
  FileTable::File file;
  Ino root = 0;
  std::string inside;
  const auto body = [&](Vfs& vfs, At at) -> Result<> {
    Result<std::unique_ptr<OpenFile>> opened = vfs.open(at, flags, mode);
    root = at.start;
    if (!opened) inside = at.path;
    file.direct = PMFUSE_TRY(std::move(opened));
    if (changes) file.direct->path = at.path;
    return {};
  };
  const auto by_kernel = [&](const char* whole) {
    FsContext& context = *FsContext::of(fs);
    if (context.is_guest()) return open_as_guest(whole, flags, mode, file);
    return with_own_descriptors([&] {
      return open_by_kernel(context, {root, inside}, whole, flags, mode, file);
    });
  };
  const PathCall kind{keeps_link ? LastLink::kKept : LastLink::kFollowed,
                      changes ? Changes::kYes : Changes::kNo};
  const Result<long> opened = walk_paths(fs, kind, body, by_kernel, path);
  if (!opened) return refuse(opened.error() == kSpecialFile ? ENXIO : opened.error());
  return file;
}

// A new name must not become durable ahead of the stores that were made through a mapping.
Result<> after_stores(pmfuse_fs* fs, absl::FunctionRef<Result<>()> name) {
  return FsContext::of(fs)->flush_mappings().and_then(name);
}

Result<long> link_open_file(pmfuse_fs* fs, const FileTable::File& file, const char* path) {
  const auto body = [&](Vfs& vfs, At at) {
    return after_stores(fs, [&] { return vfs.link({file.direct->ino(), ""}, at, AT_EMPTY_PATH); });
  };
  const auto by_kernel = [&](const char* whole) -> Result<long> {
    if (file.direct) {
      return as_number(
          link_on_mount(*FsContext::of(fs)->attachment(), file.direct->ino(), AT_FDCWD, whole));
    }
    const std::string source = "/proc/thread-self/fd/" + std::to_string(file.mounted.get());
    return result_of_system_call(
        linkat(AT_FDCWD, source.c_str(), AT_FDCWD, whole, AT_SYMLINK_FOLLOW));
  };
  return walk_paths(fs, kChangeName, body, by_kernel, path);
}

// With a size of 0 the caller only wants the length.
Result<std::size_t> copy_sized(const Result<std::string>& bytes, void* buffer, std::size_t size) {
  if (!bytes) return refuse(bytes.error());
  if (size == 0) return bytes->size();
  if (bytes->size() > size) return refuse(ERANGE);
  if (buffer == nullptr) return refuse(EFAULT);
  return bytes->copy(static_cast<char*>(buffer), size);
}

}  // namespace
}  // namespace pmfuse::client

using namespace pmfuse;
using namespace pmfuse::client;

int pmfuse_open(pmfuse_fs* fs, const char* path, int flags, mode_t mode) {
  return at_boundary<int>([&]() -> Result<int> {
    if (fs == nullptr) return refuse(EBADF);
    // Reserve the number first, so that an open which fails with EMFILE has created no file.
    FileTable::Reservation number = PMFUSE_TRY(FsContext::of(fs)->files().reserve());
    return number.fill(PMFUSE_TRY(open_path(fs, path, flags, mode)));
  });
}

int pmfuse_mkdir(pmfuse_fs* fs, const char* path, mode_t mode) {
  return with_paths(
      fs, kChangeName, [&](Vfs& vfs, At at) { return vfs.mkdir(at, mode); },
      [&](const char* whole) { return mkdir(whole, mode); }, path);
}

int pmfuse_rmdir(pmfuse_fs* fs, const char* path) {
  return with_paths(
      fs, kChangeName, [](Vfs& vfs, At at) { return vfs.rmdir(at); },
      [](const char* whole) { return rmdir(whole); }, path);
}

int pmfuse_unlink(pmfuse_fs* fs, const char* path) {
  return with_paths(
      fs, kChangeName, [](Vfs& vfs, At at) { return vfs.unlink(at); },
      [](const char* whole) { return unlink(whole); }, path);
}

int pmfuse_rename(pmfuse_fs* fs, const char* from, const char* to, unsigned flags) {
  return with_paths(
      fs, kChangeName,
      [&](Vfs& vfs, At old, At at) {
        return after_stores(fs, [&] { return vfs.rename(old, at, flags); });
      },
      [&](const char* old, const char* whole) {
        return renameat2(AT_FDCWD, old, AT_FDCWD, whole, flags);
      },
      from, to);
}

int pmfuse_link(pmfuse_fs* fs, const char* from, const char* to) {
  return with_paths(
      fs, kChangeName,
      [&](Vfs& vfs, At old, At at) { return after_stores(fs, [&] { return vfs.link(old, at); }); },
      [](const char* old, const char* whole) { return link(old, whole); }, from, to);
}

int pmfuse_flink(pmfuse_fs* fs, int file, const char* path) {
  return at_boundary<int>([&]() -> Result<long> {
    if (fs == nullptr) return refuse(EBADF);
    FileTable::Slot& slot = *PMFUSE_TRY(FsContext::of(fs)->slot_of(file));
    const std::shared_lock guard(slot.lock);
    if (!slot.file) return refuse(EBADF);
    return link_open_file(fs, slot.file, path);
  });
}

int pmfuse_symlink(pmfuse_fs* fs, const char* target, const char* path) {
  const auto body = [&](Vfs& vfs, At at) -> Result<> {
    if (target == nullptr) return refuse(EFAULT);
    return vfs.symlink(target, at);
  };
  return with_paths(
      fs, kChangeName, body, [&](const char* whole) { return symlink(target, whole); }, path);
}

ssize_t pmfuse_readlink(pmfuse_fs* fs, const char* path, char* buffer, size_t size) {
  const auto body = [&](Vfs& vfs, At at) -> Result<size_t> {
    if (size == 0) return refuse(EINVAL);
    if (buffer == nullptr) return refuse(EFAULT);
    return PMFUSE_TRY(vfs.read_link(at)).copy(buffer, size);
  };
  return with_paths<ssize_t>(
      fs, {LastLink::kKept, Changes::kNo}, body,
      [&](const char* whole) { return readlink(whole, buffer, size); }, path);
}

int pmfuse_stat(pmfuse_fs* fs, const char* path, struct stat* status, int at_flags) {
  const auto body = [&](Vfs& vfs, At at) -> Result<> {
    if (status == nullptr) return refuse(EFAULT);
    const Result<Stat> stat = vfs.stat(at, at_flags);
    if (!stat) return refuse(stat.error());
    *status = vfs.to_stat(*stat);
    return {};
  };
  return with_paths(
      fs, as_flags_say(at_flags, Changes::kNo), body,
      [&](const char* whole) { return fstatat(AT_FDCWD, whole, status, at_flags); }, path);
}

int pmfuse_statvfs(pmfuse_fs* fs, const char* path, struct statvfs* status) {
  const auto body = [&](Vfs& vfs, At at) -> Result<> {
    if (status == nullptr) return refuse(EFAULT);
    *status = PMFUSE_TRY(vfs.statvfs(at));
    return {};
  };
  return with_paths(
      fs, kAskFile, body, [&](const char* whole) { return statvfs(whole, status); }, path);
}

int pmfuse_access(pmfuse_fs* fs, const char* path, int mode) {
  return with_paths(
      fs, kAskFile, [&](Vfs& vfs, At at) { return vfs.access(at, mode); },
      [&](const char* whole) { return access(whole, mode); }, path);
}

int pmfuse_chmod(pmfuse_fs* fs, const char* path, mode_t mode) {
  return with_paths(
      fs, kChangeFile, [&](Vfs& vfs, At at) { return vfs.chmod(at, mode); },
      [&](const char* whole) { return chmod(whole, mode); }, path);
}

int pmfuse_chown(pmfuse_fs* fs, const char* path, uid_t uid, gid_t gid, int at_flags) {
  return with_paths(
      fs, as_flags_say(at_flags, Changes::kYes),
      [&](Vfs& vfs, At at) { return vfs.chown(at, uid, gid, at_flags); },
      [&](const char* whole) { return fchownat(AT_FDCWD, whole, uid, gid, at_flags); }, path);
}

int pmfuse_utimens(pmfuse_fs* fs, const char* path, const struct timespec* times, int at_flags) {
  return with_paths(
      fs, as_flags_say(at_flags, Changes::kYes),
      [&](Vfs& vfs, At at) { return vfs.set_times(at, times, at_flags); },
      [&](const char* whole) { return utimensat(AT_FDCWD, whole, times, at_flags); }, path);
}

ssize_t pmfuse_getxattr(pmfuse_fs* fs, const char* path, const char* name, void* value,
                        size_t size) {
  const auto body = [&](Vfs& vfs, At at) -> Result<size_t> {
    if (name == nullptr) return refuse(EFAULT);
    return copy_sized(vfs.get_xattr(at, name), value, size);
  };
  return with_paths<ssize_t>(
      fs, kAskFile, body, [&](const char* whole) { return getxattr(whole, name, value, size); },
      path);
}

ssize_t pmfuse_listxattr(pmfuse_fs* fs, const char* path, char* names, size_t size) {
  return with_paths<ssize_t>(
      fs, kAskFile, [&](Vfs& vfs, At at) { return copy_sized(vfs.list_xattrs(at), names, size); },
      [&](const char* whole) { return listxattr(whole, names, size); }, path);
}

int pmfuse_setxattr(pmfuse_fs* fs, const char* path, const char* name, const void* value,
                    size_t size, int flags) {
  const auto body = [&](Vfs& vfs, At at) -> Result<> {
    if (name == nullptr || (value == nullptr && size != 0)) return refuse(EFAULT);
    return vfs.set_xattr(at, name, {static_cast<const char*>(value), size}, flags);
  };
  return with_paths(
      fs, kChangeFile, body,
      [&](const char* whole) { return setxattr(whole, name, value, size, flags); }, path);
}

int pmfuse_removexattr(pmfuse_fs* fs, const char* path, const char* name) {
  const auto body = [&](Vfs& vfs, At at) -> Result<> {
    if (name == nullptr) return refuse(EFAULT);
    return vfs.remove_xattr(at, name);
  };
  return with_paths(
      fs, kChangeFile, body, [&](const char* whole) { return removexattr(whole, name); }, path);
}
