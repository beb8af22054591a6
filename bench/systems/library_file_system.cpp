#include "systems/library_file_system.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <climits>

namespace pmfuse::bench {
namespace {

// A file's handle is odd. A directory's is the address of its path, which ends with a slash.
int number_of(Handle file) { return static_cast<int>(static_cast<std::uint64_t>(file) >> 1); }
const std::string& path_of(Handle directory) { return *reinterpret_cast<std::string*>(directory); }
Handle handle_of(const std::string* path) { return Handle{reinterpret_cast<std::uintptr_t>(path)}; }

class WholePath {
 public:
  WholePath(Handle directory, const std::string& name) {
    const std::string& prefix = path_of(directory);
    if (prefix.size() + name.size() >= text_.size()) fail(ENAMETOOLONG, "find", name);
    std::copy_n(name.c_str(), name.size() + 1,
                std::copy(prefix.begin(), prefix.end(), text_.data()));
  }
  operator const char*() const { return text_.data(); }  // NOLINT(google-explicit-constructor)

 private:
  std::array<char, PATH_MAX> text_;
};

long succeed(long returned, std::string_view action, std::string_view subject = {}) {
  if (returned < 0) [[unlikely]]
    fail(errno, action, subject);
  return returned;
}

}  // namespace

LibraryFileSystem::LibraryFileSystem(std::string place, unsigned flags,
                                     std::shared_ptr<void> daemon)
    : daemon_(std::move(daemon)), place_(std::move(place)), flags_(flags) {
  start();
}

void LibraryFileSystem::start() {
  fs_ = (daemon_ ? pmfuse_attach : pmfuse_open_pool)(place_.c_str(), flags_);
  if (fs_ == nullptr) throw Failure(pmfuse_last_error());
}

Handle LibraryFileSystem::root() { return handle_of(&root_); }

Handle LibraryFileSystem::open_directory(Handle directory, Name name) {
  close(open_file(directory, name, O_DIRECTORY));
  return handle_of(new std::string(path_of(directory) + name + "/"));
}

Handle LibraryFileSystem::open_file(Handle directory, Name name, int flags) {
  const std::uint64_t number =
      succeed(pmfuse_open(fs_, WholePath(directory, name), flags, 0644), "open", name);
  return Handle{number << 1 | 1};
}

Handle LibraryFileSystem::open(Handle directory, Name name) {
  return open_file(directory, name, O_RDWR);
}

Handle LibraryFileSystem::open_to_append(Handle directory, Name name) {
  return open_file(directory, name, O_WRONLY | O_APPEND);
}

Handle LibraryFileSystem::create(Handle directory, Name name) {
  return open_file(directory, name, O_RDWR | O_CREAT | O_EXCL);
}

void LibraryFileSystem::close(Handle handle) {
  if (static_cast<std::uint64_t>(handle) % 2 == 1) {
    pmfuse_close(fs_, number_of(handle));
  } else {
    delete &path_of(handle);
  }
}

void LibraryFileSystem::mkdir(Handle directory, Name name) {
  succeed(pmfuse_mkdir(fs_, WholePath(directory, name), 0755), "mkdir", name);
}

void LibraryFileSystem::rmdir(Handle directory, Name name) {
  succeed(pmfuse_rmdir(fs_, WholePath(directory, name)), "rmdir", name);
}

void LibraryFileSystem::unlink(Handle directory, Name name) {
  succeed(pmfuse_unlink(fs_, WholePath(directory, name)), "unlink", name);
}

void LibraryFileSystem::rename(Handle from, Name from_name, Handle to, Name to_name) {
  succeed(pmfuse_rename(fs_, WholePath(from, from_name), WholePath(to, to_name), 0), "rename",
          from_name);
}

std::uint64_t LibraryFileSystem::stat(Handle directory, Name path) {
  struct stat status;
  succeed(pmfuse_stat(fs_, WholePath(directory, path), &status, 0), "stat", path);
  return status.st_size;
}

void LibraryFileSystem::chmod(Handle directory, Name path, std::uint32_t permissions) {
  succeed(pmfuse_chmod(fs_, WholePath(directory, path), permissions), "chmod", path);
}

void LibraryFileSystem::list(Handle directory, Visit visit) {
  const Opened opened(*this, open_file(directory, ".", O_DIRECTORY));
  std::array<dirent, 64> entries;
  while (const long count = succeed(
             pmfuse_readdir(fs_, number_of(opened), entries.data(), entries.size()), "list")) {
    for (const dirent& entry : std::span(entries).first(count)) {
      const std::string_view name = entry.d_name;
      if (name != "." && name != "..") visit(name, entry.d_type == DT_DIR);
    }
  }
}

std::size_t LibraryFileSystem::read(Handle file, std::uint64_t offset,
                                    std::span<std::byte> buffer) {
  return succeed(pmfuse_pread(fs_, number_of(file), buffer.data(), buffer.size(), off_t(offset)),
                 "read");
}

void LibraryFileSystem::write(Handle file, std::uint64_t offset, std::span<const std::byte> data) {
  const std::size_t written = succeed(
      pmfuse_pwrite(fs_, number_of(file), data.data(), data.size(), off_t(offset)), "write");
  if (written != data.size()) fail(ENOSPC, "write");
}

void LibraryFileSystem::truncate(Handle file, std::uint64_t size_bytes) {
  succeed(pmfuse_ftruncate(fs_, number_of(file), off_t(size_bytes)), "truncate");
}

void LibraryFileSystem::fsync(Handle file) { succeed(pmfuse_fsync(fs_, number_of(file)), "fsync"); }

void LibraryFileSystem::drain() { succeed(pmfuse_sync(fs_), "sync"); }

}  // namespace pmfuse::bench
