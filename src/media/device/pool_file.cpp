// Opening, creating, classifying and resizing the file or device of a pool.

#include "media/device/pool_file.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <fmt/format.h>

#include "base/check.h"
#include "base/sizes.h"
#include "media/device/pool_lock.h"

namespace pmfuse {
namespace {

constexpr std::uint64_t kStatBlockBytes = 512;

std::uint64_t missing_bytes(const struct stat& status, std::uint64_t bytes) {
  return bytes - std::min(bytes, status.st_blocks * kStatBlockBytes);
}

tl::unexpected<Problem> cannot(std::string_view verb, const std::string& path, int error) {
  return problem(error, fmt::format("cannot {} {}: {}", verb, path, error_text(error)));
}

tl::unexpected<Problem> cannot_open(const std::string& path, int error, bool read_only) {
  switch (error) {
    case ENOENT:
      return problem(error, fmt::format("{} does not exist; {}", path,
                                        parent_of(path) == "/dev"
                                            ? "'pmfusectl doctor' lists this machine's devices"
                                            : "check the path, or create a pool there with "
                                              "'mkfs.pmfuse --size 1G' or 'pmfuse -o size=1G'"));
    case EACCES:
    case EPERM:
      return problem(
          error,
          fmt::format(
              "no permission to {} {}; run as its owner or as root, or see 'pmfusectl doctor {}'",
              read_only ? "read" : "read and write", path, path));
    case EROFS:
      return problem(
          error,
          fmt::format("{} is on a read-only file system; move it, or use it read-only", path));
    default:
      return cannot("open", path, error);
  }
}

Outcome<> check_new_size(std::uint64_t bytes) {
  if (bytes >= kMediumBytesMin) return {};
  return problem(ENOSPC, fmt::format("a size of {} is too small for a pool; give it at least {}",
                                     format_size(bytes), format_size(kMediumBytesMin)));
}

Outcome<Descriptor> create(const std::string& path, std::uint64_t bytes) {
  // A mistyped device name must not turn into a file in memory that passes for the device.
  if (real_path(parent_of(path)) == "/dev")
    return cannot_open("/dev/" + last_name_of(path), ENOENT, false);
  PMFUSE_TRY(check_new_size(bytes));
  // Whoever can read the pool can read every file in it.
  Descriptor fd(::open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (fd) return fd;
  const int error = errno;
  if (error == ENOENT) {
    return problem(
        error,
        fmt::format("cannot create {}: its directory does not exist; make that first", path));
  }
  if (error == EACCES || error == EPERM) {
    return problem(
        error,
        fmt::format("no permission to create {}; choose a directory that you may write to", path));
  }
  return cannot("create", path, error);
}

// MAP_SYNC is the kernel's promise that flushing the caches is enough.
bool accepts_map_sync(int fd) {
  void* trial = ::mmap(nullptr, kPageBytes, PROT_READ, MAP_SHARED_VALIDATE | MAP_SYNC, fd, 0);
  return trial != MAP_FAILED && ::munmap(trial, kPageBytes) == 0;
}

// A new file's name must last as long as what is fsynced inside it.
bool sync_name(const std::string& path) {
  const Descriptor directory(::open(parent_of(path).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  return !directory || ::fsync(directory.get()) == 0 || errno == EINVAL;
}

}  // namespace

Outcome<> check_pool_type(const std::string& path) {
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0 || S_ISREG(status.st_mode)) return {};
  if (S_ISDIR(status.st_mode)) {
    return problem(EISDIR, fmt::format("{} is a directory; a pool is a file or a devdax device, "
                                       "and is named before the mount point",
                                       path));
  }
  if (S_ISBLK(status.st_mode)) {
    const std::string name = namespace_at(sysfs_directory_of("block", status.st_rdev));
    return problem(
        ENODEV,
        fmt::format("{} is a block device, not devdax; keep the pool in a file on it, or {}", path,
                    name.empty()
                        ? "see 'pmfusectl doctor' for persistent memory"
                        : fmt::format("convert it, which erases it, with 'ndctl create-namespace "
                                      "--force --reconfig={} --mode=devdax'",
                                      name)));
  }
  if (S_ISCHR(status.st_mode)) {
    if (is_dax_device(status.st_rdev)) return {};
    if (::access("/sys/dev/char", F_OK) != 0) {
      return problem(
          ENODEV,
          fmt::format("cannot tell whether {} is a devdax device; mount sysfs on /sys", path));
    }
  }
  return problem(ENODEV, fmt::format("{} is neither a regular file nor a devdax device; 'pmfusectl "
                                     "doctor' lists what can hold a pool",
                                     path));
}

Outcome<PoolFile> PoolFile::open(const std::string& path, const OpenOptions& options) {
  PMFUSE_TRY(check_pool_type(path));
  const bool may_create = options.create_bytes && !options.read_only;
  Descriptor fd(::open(path.c_str(), (options.read_only ? O_RDONLY : O_RDWR) | O_CLOEXEC));
  const bool is_new = !fd;
  if (is_new) {
    if (errno != ENOENT || !may_create) return cannot_open(path, errno, options.read_only);
    fd = PMFUSE_TRY(create(path, *options.create_bytes));
  }
  // Process A creates the file, and process B opens and locks it first. So A treats the file as its
  // own, to size or to remove, only once A has the lock.
  if (options.as_client) {
    PMFUSE_TRY(lock_pool_as_client(fd.get(), path));
  } else if (!options.without_lock) {
    PMFUSE_TRY(lock_pool(fd.get(), path, options.read_only, options.lock_wait));
  }
  // The file may have been removed during the wait for its lock.
  if (struct stat status{}; ::fstat(fd.get(), &status) == 0 && status.st_nlink == 0)
    return cannot_open(path, ENOENT, options.read_only);
  PoolFile file(path, std::move(fd), options.read_only, Undo::kNothing);
  PMFUSE_TRY(file.inspect());
  if (may_create && file.size_bytes_ == 0 && file.kind_ != PoolKind::kDevDax) {
    file.undo_ = is_new ? Undo::kRemove : Undo::kEmpty;
    PMFUSE_TRY(file.resize(*options.create_bytes));
    if (!sync_name(path)) return cannot("sync the directory of", path, errno);
  }
  return file;
}

Outcome<PoolFile> PoolFile::open_known(const std::string& path, PoolKind kind,
                                       std::uint64_t alignment_bytes) {
  PMFUSE_TRY(check_pool_type(path));
  Descriptor fd(::open(path.c_str(), O_RDWR | O_CLOEXEC));
  if (!fd) return cannot_open(path, errno, /*read_only=*/false);
  PoolFile file(path, std::move(fd), /*read_only=*/false, Undo::kNothing);
  file.kind_ = kind;
  file.alignment_bytes_ = alignment_bytes;
  return file;
}

Outcome<PoolFile> PoolFile::inherit(const std::string& path, Descriptor fd, bool read_only,
                                    std::uint64_t size_bytes) {
  PoolFile file(path, std::move(fd), read_only, Undo::kNothing);
  PMFUSE_TRY(file.inspect());
  file.size_bytes_ = std::min(file.size_bytes_, size_bytes);
  return file;
}

Outcome<> PoolFile::reopen(bool read_only) {
  // The path may lead to another file by now.
  const std::string same_file = fmt::format("/proc/self/fd/{}", fd());
  const Descriptor again(::open(same_file.c_str(), (read_only ? O_RDONLY : O_RDWR) | O_CLOEXEC));
  if (!again) return cannot_open(path_, errno, read_only);
  if (!move_pool_lock(fd(), again.get(), /*shared=*/read_only)) {
    return problem(EBUSY, fmt::format("{} is also in use by another read-only mount or a check; "
                                      "end that, and try again",
                                      path_));
  }
  PMFUSE_CHECK(::dup3(again.get(), fd(), O_CLOEXEC) >= 0);
  read_only_ = read_only;
  return {};
}

PoolFile::~PoolFile() {
  if (!fd_) return;
  if (undo_ == Undo::kRemove) ::unlink(path_.c_str());
  if (undo_ == Undo::kEmpty) std::ignore = ::ftruncate(fd(), 0);
}

Outcome<> PoolFile::inspect() {
  struct stat status {};
  struct statfs file_system {};
  if (::fstat(fd(), &status) != 0 || ::fstatfs(fd(), &file_system) != 0)
    return cannot("examine", path_, errno);

  if (S_ISCHR(status.st_mode)) {
    const std::string directory = sysfs_directory_of("char", status.st_rdev);
    const std::optional<DaxDevice> device = dax_device_at(directory);
    if (!device) return cannot("examine", path_, ENODEV);
    kind_ = PoolKind::kDevDax;
    hardware_ = hardware_at(directory);
    size_bytes_ = device->size_bytes;
    alignment_bytes_ = device->alignment_bytes;
    return {};
  }
  size_bytes_ = status.st_size;
  const auto type = static_cast<std::uint32_t>(file_system.f_type);
  alignment_bytes_ = type == HUGETLBFS_MAGIC ? file_system.f_bsize : ::sysconf(_SC_PAGESIZE);
  if (type == TMPFS_MAGIC || type == RAMFS_MAGIC || type == HUGETLBFS_MAGIC) {
    kind_ = PoolKind::kMemoryFile;
  } else if (accepts_map_sync(fd())) {
    // Linux 7.3 has been seen to accept it on virtio-pmem, where no flush can keep that promise.
    const Hardware hardware = hardware_at(sysfs_directory_of("block", status.st_dev));
    if (hardware.persistence == Persistence::kHostCache) return {};
    kind_ = PoolKind::kDaxFile;
    hardware_ = hardware;
  }
  return {};
}

Outcome<> PoolFile::check_large_enough() const {
  if (size_bytes_ >= kMediumBytesMin) return {};
  if (size_bytes_ == 0 && kind_ != PoolKind::kDevDax) {
    return problem(ENOSPC, fmt::format("{} is empty, which is too small for a pool; give it a size "
                                       "with 'mkfs.pmfuse --size 1G' or 'pmfuse -o size=1G'",
                                       path_));
  }
  return problem(ENOSPC,
                 fmt::format("{} is too small for a pool: it has {} and needs at least {}; enlarge "
                             "it, or restore it if it was truncated",
                             path_, format_size(size_bytes_), format_size(kMediumBytesMin)));
}

Outcome<> PoolFile::resize(std::uint64_t bytes) {
  if (kind_ == PoolKind::kDevDax) {
    if (bytes == size_bytes_) return {};
    return problem(
        EINVAL, fmt::format("{} is a device of {}, and a pool takes all of it; leave out the size",
                            path_, format_size(size_bytes_)));
  }
  PMFUSE_TRY(check_new_size(bytes));
  PMFUSE_TRY(reserve(0, bytes));
  if (::ftruncate(fd(), static_cast<off_t>(bytes)) != 0) return cannot("resize", path_, errno);
  size_bytes_ = bytes;
  return {};
}

std::uint64_t PoolFile::present_bytes() const {
  struct stat status {};
  if (kind_ == PoolKind::kDevDax || ::fstat(fd(), &status) != 0) return size_bytes_;
  return status.st_size;
}

Outcome<> PoolFile::enlarge(std::uint64_t used_bytes, std::uint64_t bytes) {
  // Where posix_fallocate has to write zeros itself, it would race with the stores to the used
  // part.
  PMFUSE_TRY(reserve(used_bytes, bytes));
  if (bytes > size_bytes_) size_bytes_ = bytes;
  return {};
}

Outcome<> PoolFile::check_room_for(std::uint64_t bytes) const {
  if (kind_ == PoolKind::kDevDax) return {};
  struct stat status {};
  struct statfs file_system {};
  if (::fstat(fd(), &status) != 0 || ::fstatfs(fd(), &file_system) != 0)
    return cannot("examine", path_, errno);
  const std::uint64_t missing = missing_bytes(status, bytes);

  const std::uint64_t available =
      (::geteuid() == 0 ? file_system.f_bfree : file_system.f_bavail) * file_system.f_frsize;
  if (file_system.f_blocks != 0 && missing > available) {
    return problem(ENOSPC, fmt::format("not enough space for {}: it needs {} more and its file "
                                       "system has {} free; free some, or use a smaller pool",
                                       path_, format_size(missing), format_size(available)));
  }
  // Growing past this limit would kill the process.
  if (rlimit limit{}; bytes > static_cast<std::uint64_t>(status.st_size) &&
                      ::getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur) {
    return problem(
        EFBIG, fmt::format("{} would exceed the file size limit of {}; raise it with 'ulimit -f'",
                           path_, format_size(limit.rlim_cur)));
  }
  return {};
}

Outcome<> PoolFile::reserve(std::uint64_t from, std::uint64_t bytes) {
  if (read_only_ || kind_ == PoolKind::kDevDax) return {};
  struct stat status {};
  if (::fstat(fd(), &status) != 0) return cannot("examine", path_, errno);
  const auto old_bytes = static_cast<std::uint64_t>(status.st_size);
  // Only a file in memory can skip the reservation. On other file systems st_blocks includes their
  // own metadata, which can hide a hole.
  if (missing_bytes(status, bytes) == 0 && kind_ == PoolKind::kMemoryFile && bytes == old_bytes)
    return {};
  // Check the free space first. A fallocate that fails would fill the file system for a moment, and
  // other programs' writes would fail.
  PMFUSE_TRY(check_room_for(bytes));
  int error = EINTR;
  while (error == EINTR)
    error = ::posix_fallocate(fd(), static_cast<off_t>(from), static_cast<off_t>(bytes - from));
  if (error == 0) return {};
  if (bytes > old_bytes) std::ignore = ::ftruncate(fd(), status.st_size);
  return problem(error,
                 fmt::format("cannot reserve {} for {}: {}; free some space, or use a smaller pool",
                             format_size(bytes), path_, error_text(error)));
}

}  // namespace pmfuse
