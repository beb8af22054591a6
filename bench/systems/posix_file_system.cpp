#include "systems/posix_file_system.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <cstdio>

#include "control/client.h"

namespace pmfuse::bench {
namespace {

int fd_of(Handle handle) { return static_cast<int>(handle); }

template <class Status>
Status check(Status status, std::string_view action, std::string_view subject = {}) {
  if (status < 0) [[unlikely]]
    fail(errno, action, subject);
  return status;
}

int open_at(int directory, const std::string& name, int flags) {
  return check(openat(directory, name.c_str(), flags | O_CLOEXEC, 0644), "open", name);
}

// The floor agrees to every command, but does nothing and says nothing.
bool has_obeyed(Handle directory, const ControlWords& words) {
  return !must(ask_daemon("/proc/self/fd/" + std::to_string(fd_of(directory)), words)).empty();
}

}  // namespace

PosixFileSystem::PosixFileSystem(std::string directory, std::shared_ptr<void> owner)
    : owner_(std::move(owner)),
      path_(std::move(directory)),
      root_(open_at(AT_FDCWD, path_, O_DIRECTORY)),
      is_pmfuse_(sync_mount(path_).has_value()) {}

Handle PosixFileSystem::open_directory(Handle directory, Name name) {
  return Handle(open_at(fd_of(directory), name, O_DIRECTORY | O_NOFOLLOW));
}

Handle PosixFileSystem::open(Handle directory, Name name) {
  return Handle(open_at(fd_of(directory), name, O_RDWR));
}

Handle PosixFileSystem::open_to_append(Handle directory, Name name) {
  return Handle(open_at(fd_of(directory), name, O_WRONLY | O_APPEND));
}

Handle PosixFileSystem::create(Handle directory, Name name) {
  return Handle(open_at(fd_of(directory), name, O_RDWR | O_CREAT | O_EXCL));
}

void PosixFileSystem::close(Handle handle) { ::close(fd_of(handle)); }

void PosixFileSystem::mkdir(Handle directory, Name name) {
  check(mkdirat(fd_of(directory), name.c_str(), 0755), "mkdir", name);
}

void PosixFileSystem::rmdir(Handle directory, Name name) {
  check(unlinkat(fd_of(directory), name.c_str(), AT_REMOVEDIR), "rmdir", name);
}

void PosixFileSystem::unlink(Handle directory, Name name) {
  check(unlinkat(fd_of(directory), name.c_str(), 0), "unlink", name);
}

void PosixFileSystem::rename(Handle from, Name from_name, Handle to, Name to_name) {
  check(renameat(fd_of(from), from_name.c_str(), fd_of(to), to_name.c_str()), "rename", from_name);
}

std::uint64_t PosixFileSystem::stat(Handle directory, Name path) {
  struct stat status {};
  check(fstatat(fd_of(directory), path.c_str(), &status, 0), "stat", path);
  return status.st_size;
}

void PosixFileSystem::chmod(Handle directory, Name path, std::uint32_t permissions) {
  check(fchmodat(fd_of(directory), path.c_str(), permissions, 0), "chmod", path);
}

void PosixFileSystem::list(Handle directory, Visit visit) {
  const int fd = fd_of(directory);
  check(lseek(fd, 0, SEEK_SET), "rewind a directory");
  alignas(dirent64) char buffer[32 << 10];
  while (const ssize_t bytes = check(getdents64(fd, buffer, sizeof buffer), "list a directory")) {
    for (ssize_t at = 0; at < bytes;) {
      const auto* entry = reinterpret_cast<const dirent64*>(buffer + at);
      at += entry->d_reclen;
      const std::string_view name = entry->d_name;
      if (name == "." || name == "..") continue;
      struct stat status {};
      if (entry->d_type == DT_UNKNOWN)
        check(fstatat(fd, entry->d_name, &status, AT_SYMLINK_NOFOLLOW), "stat", name);
      visit(name, entry->d_type == DT_DIR || S_ISDIR(status.st_mode));
    }
  }
}

void PosixFileSystem::create_coffer(Handle directory, Name name) {
  if (!is_pmfuse_ || !has_obeyed(directory, {kCreateCofferCommand, name, "", "", "0"}))
    FileSystem::create_coffer(directory, name);
}

void PosixFileSystem::delete_coffer(Handle directory, Name name) {
  if (!is_pmfuse_ || !has_obeyed(directory, {kDeleteCofferCommand, name, "force"}))
    FileSystem::delete_coffer(directory, name);
}

std::size_t PosixFileSystem::read(Handle file, std::uint64_t offset, std::span<std::byte> buffer) {
  return check(pread(fd_of(file), buffer.data(), buffer.size(), off_t(offset)), "read");
}

void PosixFileSystem::write(Handle file, std::uint64_t offset, std::span<const std::byte> data) {
  const std::size_t written =
      check(pwrite(fd_of(file), data.data(), data.size(), off_t(offset)), "write");
  if (written != data.size()) fail(ENOSPC, "write");
}

void PosixFileSystem::truncate(Handle file, std::uint64_t size_bytes) {
  check(ftruncate(fd_of(file), off_t(size_bytes)), "truncate");
}

void PosixFileSystem::fsync(Handle file) { check(::fsync(fd_of(file)), "fsync"); }

void PosixFileSystem::drop_cache(Handle file) {
  fsync(file);  // Dirty pages would stay.
  if (const int error = posix_fadvise(fd_of(file), 0, 0, POSIX_FADV_DONTNEED))
    fail(error, "drop a file's cache");
}

void PosixFileSystem::drain() {
  // Not root_: under the preload library, all that is later opened from it would use the kernel.
  check(syncfs(Descriptor(open_at(AT_FDCWD, path_, O_DIRECTORY)).get()), "sync", path_);
  if (is_pmfuse_) must(sync_mount(path_));  // syncfs(2) never reaches a FUSE daemon.
}

}  // namespace pmfuse::bench
