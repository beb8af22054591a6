// The calls by path.
#include "client/api/boundary.h"
#include "client/api/detours.h"
#include "client/api/session.h"

namespace pmfuse::client {
namespace {

// What a call does with a symlink at the end of its path.
enum class LastLink { kKept, kFollowed };

LastLink last_link_for(int at_flags) {
  return (at_flags & AT_SYMLINK_NOFOLLOW) != 0 ? LastLink::kKept : LastLink::kFollowed;
}

// Runs `body` on the paths. If one leaves the coffer it may yet come back, which the kernel can
// say.
template <class Body, class... Path>
auto walk_paths(pmfuse_fs* fs, LastLink last, const Body& body, Path... paths)
    -> decltype(body(std::declval<FileSystem&>(), At{0, paths}...)) {
  if (fs == nullptr) return refuse(EBADF);
  if ((!paths || ...)) return refuse(EFAULT);
  Session& session = *Session::of(fs);
  const auto attempt = [&](const auto&... texts) {
    return session.call([&] {
      FileSystem& file_system = session.file_system();
      return body(file_system, At{file_system.root(), texts}...);
    });
  };
  auto result = attempt(paths...);
  if (result || result.error() != kLeavesTheTree) [[likely]]
    return result;

  const auto retry = [&](const auto&... inside) -> decltype(result) {
    for (const Result<std::string>* path : {&inside...}) {
      if (!*path) return refuse(path->error());
    }
    return attempt(*inside...);
  };
  result = retry(path_within(*session.attachment(), paths, last == LastLink::kFollowed)...);
  if (!result && result.error() == kLeavesTheTree) return refuse(EXDEV);
  return result;
}

template <class T = int, class Body, class... Path>
T with_paths(pmfuse_fs* fs, LastLink last, const Body& body, Path... paths) {
  return at_boundary<T>([&] { return walk_paths(fs, last, body, paths...); });
}

Result<std::unique_ptr<OpenFile>> open_path(pmfuse_fs* fs, const char* path, int flags,
                                            mode_t mode) {
  const bool keeps_link =
      (flags & O_NOFOLLOW) != 0 || (flags & (O_CREAT | O_EXCL)) == (O_CREAT | O_EXCL);
  bool must_truncate = false;
  const auto open = [&](FileSystem& file_system, At at) {
    Result<std::unique_ptr<OpenFile>> opened = file_system.open(at, flags, mode);
    must_truncate = !opened && opened.error() == kUseTheMount;
    if (must_truncate) opened = file_system.open(at, flags & ~O_TRUNC, mode);
    return opened;
  };
  auto file = walk_paths(fs, keeps_link ? LastLink::kKept : LastLink::kFollowed, open, path);
  if (!file && file.error() == kSpecialFile) return refuse(ENXIO);
  if (!file || !must_truncate) return file;

  Session& session = *Session::of(fs);
  Engine& engine = session.file_system().engine();
  OpenFile writer(Held::borrow(engine, (*file)->ino()), S_IFREG, O_WRONLY);
  const Result<long> emptied = through_mount(*session.attachment(), writer, false,
                                             [](int fd) -> long { return ftruncate(fd, 0); });
  if (emptied) return file;
  std::ignore = session.close_file(*std::move(file));
  return refuse(emptied.error());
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
    // The number comes first, so that a lack of one makes no file.
    FileTable::Claim claim = PMFUSE_TRY(Session::of(fs)->files().claim());
    return claim.fill(PMFUSE_TRY(open_path(fs, path, flags, mode)));
  });
}

int pmfuse_mkdir(pmfuse_fs* fs, const char* path, mode_t mode) {
  const auto body = [&](FileSystem& files, At at) { return files.mkdir(at, mode); };
  return with_paths(fs, LastLink::kKept, body, path);
}

int pmfuse_rmdir(pmfuse_fs* fs, const char* path) {
  const auto body = [&](FileSystem& files, At at) { return files.rmdir(at); };
  return with_paths(fs, LastLink::kKept, body, path);
}

int pmfuse_unlink(pmfuse_fs* fs, const char* path) {
  const auto body = [&](FileSystem& files, At at) { return files.unlink(at); };
  return with_paths(fs, LastLink::kKept, body, path);
}

int pmfuse_rename(pmfuse_fs* fs, const char* from, const char* to, unsigned flags) {
  const auto body = [&](FileSystem& files, At old, At at) { return files.rename(old, at, flags); };
  return with_paths(fs, LastLink::kKept, body, from, to);
}

int pmfuse_link(pmfuse_fs* fs, const char* from, const char* to) {
  const auto body = [&](FileSystem& files, At old, At at) { return files.link(old, at); };
  return with_paths(fs, LastLink::kKept, body, from, to);
}

int pmfuse_symlink(pmfuse_fs* fs, const char* target, const char* path) {
  const auto body = [&](FileSystem& files, At at) -> Result<> {
    if (target == nullptr) return refuse(EFAULT);
    return files.symlink(target, at);
  };
  return with_paths(fs, LastLink::kKept, body, path);
}

ssize_t pmfuse_readlink(pmfuse_fs* fs, const char* path, char* buffer, size_t size) {
  const auto body = [&](FileSystem& files, At at) -> Result<size_t> {
    if (size == 0) return refuse(EINVAL);
    if (buffer == nullptr) return refuse(EFAULT);
    return PMFUSE_TRY(files.read_link(at)).copy(buffer, size);
  };
  return with_paths<ssize_t>(fs, LastLink::kKept, body, path);
}

int pmfuse_stat(pmfuse_fs* fs, const char* path, struct stat* status, int at_flags) {
  const auto body = [&](FileSystem& files, At at) -> Result<> {
    if (status == nullptr) return refuse(EFAULT);
    const Result<Stat> stat = files.stat(at, at_flags);
    if (!stat) return refuse(stat.error());
    *status = files.to_stat(*stat);
    return {};
  };
  return with_paths(fs, last_link_for(at_flags), body, path);
}

int pmfuse_statvfs(pmfuse_fs* fs, const char* path, struct statvfs* status) {
  const auto body = [&](FileSystem& files, At at) -> Result<> {
    if (status == nullptr) return refuse(EFAULT);
    *status = PMFUSE_TRY(files.statvfs(at));
    return {};
  };
  return with_paths(fs, LastLink::kFollowed, body, path);
}

int pmfuse_access(pmfuse_fs* fs, const char* path, int mode) {
  const auto body = [&](FileSystem& files, At at) { return files.access(at, mode); };
  return with_paths(fs, LastLink::kFollowed, body, path);
}

int pmfuse_chmod(pmfuse_fs* fs, const char* path, mode_t mode) {
  const auto body = [&](FileSystem& files, At at) { return files.chmod(at, mode); };
  return with_paths(fs, LastLink::kFollowed, body, path);
}

int pmfuse_chown(pmfuse_fs* fs, const char* path, uid_t uid, gid_t gid, int at_flags) {
  const auto body = [&](FileSystem& files, At at) { return files.chown(at, uid, gid, at_flags); };
  return with_paths(fs, last_link_for(at_flags), body, path);
}

int pmfuse_utimens(pmfuse_fs* fs, const char* path, const struct timespec* times, int at_flags) {
  const auto body = [&](FileSystem& files, At at) { return files.set_times(at, times, at_flags); };
  return with_paths(fs, last_link_for(at_flags), body, path);
}

ssize_t pmfuse_getxattr(pmfuse_fs* fs, const char* path, const char* name, void* value,
                        size_t size) {
  const auto body = [&](FileSystem& files, At at) -> Result<size_t> {
    if (name == nullptr) return refuse(EFAULT);
    return copy_sized(files.get_xattr(at, name), value, size);
  };
  return with_paths<ssize_t>(fs, LastLink::kFollowed, body, path);
}

ssize_t pmfuse_listxattr(pmfuse_fs* fs, const char* path, char* names, size_t size) {
  const auto body = [&](FileSystem& files, At at) {
    return copy_sized(files.list_xattrs(at), names, size);
  };
  return with_paths<ssize_t>(fs, LastLink::kFollowed, body, path);
}

int pmfuse_setxattr(pmfuse_fs* fs, const char* path, const char* name, const void* value,
                    size_t size, int flags) {
  const auto body = [&](FileSystem& files, At at) -> Result<> {
    if (name == nullptr || (value == nullptr && size != 0)) return refuse(EFAULT);
    return files.set_xattr(at, name, {static_cast<const char*>(value), size}, flags);
  };
  return with_paths(fs, LastLink::kFollowed, body, path);
}

int pmfuse_removexattr(pmfuse_fs* fs, const char* path, const char* name) {
  const auto body = [&](FileSystem& files, At at) -> Result<> {
    if (name == nullptr) return refuse(EFAULT);
    return files.remove_xattr(at, name);
  };
  return with_paths(fs, LastLink::kFollowed, body, path);
}
