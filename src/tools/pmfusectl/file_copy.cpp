#include "tools/pmfusectl/file_copy.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>

#include <algorithm>

#include "media/device/system_files.h"
#include "tools/pmfusectl/paths.h"

namespace pmfuse {
namespace {

// The caller cannot be interrupted during a step.
constexpr std::uint64_t kCopyStepBytes = 256 << 20;

Outcome<> outcome_of(long result) { return result < 0 ? problem(errno) : Outcome<>(); }

// The size comes last, since a partial page can be shared only at the end of both files.
Outcome<> copy_data(const Descriptor& from, const Descriptor& to, off_t size,
                    absl::FunctionRef<Outcome<>(std::uint64_t)> on_copied) {
  off_t written_end = 0;
  for (off_t at = 0; at < size;) {
    at = lseek(from.get(), at, SEEK_DATA);
    const off_t hole = at < 0 ? at : lseek(from.get(), at, SEEK_HOLE);
    if (hole < 0 && errno == ENXIO) break;
    PMFUSE_TRY(outcome_of(hole));
    while (at < std::min(hole, size)) {
      written_end = at;
      const std::size_t bytes = std::min<std::uint64_t>(std::min(hole, size) - at, kCopyStepBytes);
      const ssize_t copied = copy_file_range(from.get(), &at, to.get(), &written_end, bytes, 0);
      PMFUSE_TRY(outcome_of(copied));
      if (copied == 0) return {};  // It has been truncated meanwhile.
      PMFUSE_TRY(on_copied(copied));
    }
  }
  return written_end == size ? Outcome<>() : outcome_of(ftruncate(to.get(), size));
}

Outcome<> copy_regular_file(const WalkedFile& from, const Descriptor& directory,
                            const std::string& name,
                            absl::FunctionRef<Outcome<>(std::uint64_t)> on_copied) {
  const Descriptor source(open(path_of_descriptor(from.file).c_str(), O_RDONLY | O_CLOEXEC));
  PMFUSE_TRY(outcome_of(source.get()));
  const Descriptor copy(openat(directory.get(), name.c_str(),
                               O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR));
  PMFUSE_TRY(outcome_of(copy.get()));
  return copy_data(source, copy, static_cast<off_t>(from.status.stx_size), on_copied);
}

Outcome<> copy_symlink(const WalkedFile& from, const Descriptor& directory,
                       const std::string& name) {
  std::array<char, PATH_MAX + 1> target{};
  PMFUSE_TRY(outcome_of(readlinkat(from.file.get(), "", target.data(), PATH_MAX)));
  return outcome_of(symlinkat(target.data(), directory.get(), name.c_str()));
}

// An access ACL sets the mode, after which the caller might not be allowed to set the others.
Outcome<bool> copy_xattrs(const std::string& from, const std::string& to) {
  static std::array<char, std::max(XATTR_LIST_MAX, XATTR_SIZE_MAX)> room;
  const ssize_t list_bytes = listxattr(from.c_str(), room.data(), room.size());
  PMFUSE_TRY(outcome_of(list_bytes));
  std::vector<std::string> names = split({room.data(), static_cast<std::size_t>(list_bytes)}, '\0');
  std::stable_partition(names.begin(), names.end(),
                        [](const std::string& name) { return name != "system.posix_acl_access"; });
  bool has_all = true;
  for (const std::string& name : names) {
    const ssize_t bytes = getxattr(from.c_str(), name.c_str(), room.data(), room.size());
    if (bytes < 0 && errno == ENODATA) continue;
    if (bytes >= 0 && lsetxattr(to.c_str(), name.c_str(), room.data(), bytes, 0) == 0) continue;
    // Without its ACL, a file's mode could give its group more than it had.
    if ((errno != EPERM && errno != EACCES) || name.starts_with("system.")) return problem(errno);
    has_all = false;
  }
  return has_all;
}

// Returns the set-id bits that must go, since they would stand for somebody else.
Outcome<mode_t> copy_owner(const struct statx& from, const Descriptor& directory,
                           const std::string& name) {
  const auto give = [&](uid_t user, gid_t group) {
    return fchownat(directory.get(), name.c_str(), user, group, AT_SYMLINK_NOFOLLOW) == 0;
  };
  if (give(from.stx_uid, from.stx_gid)) return 0;
  if (errno != EPERM && errno != EINVAL) return problem(errno);
  give(-1, from.stx_gid);
  return S_ISUID | S_ISGID;
}

}  // namespace

Outcome<> make_copy(const WalkedFile& from, const Descriptor& directory, const std::string& name,
                    absl::FunctionRef<Outcome<>(std::uint64_t)> on_copied) {
  const mode_t type = from.status.stx_mode & S_IFMT;
  if (type == S_IFREG) return copy_regular_file(from, directory, name, on_copied);
  if (type == S_IFLNK) return copy_symlink(from, directory, name);
  if (type == S_IFDIR) return outcome_of(mkdirat(directory.get(), name.c_str(), S_IRWXU));
  return outcome_of(mknodat(directory.get(), name.c_str(), type | S_IRUSR | S_IWUSR,
                            makedev(from.status.stx_rdev_major, from.status.stx_rdev_minor)));
}

// In this order, since a new owner takes away capabilities and set-id bits.
Outcome<bool> copy_attributes(const WalkedFile& from, const Descriptor& directory,
                              const std::string& name) {
  const struct statx& status = from.status;
  const mode_t lost_bits = PMFUSE_TRY(copy_owner(status, directory, name));
  const bool has_xattrs = PMFUSE_TRY(
      copy_xattrs(path_of_descriptor(from.file), path_of_descriptor(directory) + '/' + name));
  if (!S_ISLNK(status.stx_mode)) {
    PMFUSE_TRY(outcome_of(
        fchmodat(directory.get(), name.c_str(), status.stx_mode & ALLPERMS & ~lost_bits, 0)));
  }
  const timespec times[] = {{status.stx_atime.tv_sec, status.stx_atime.tv_nsec},
                            {status.stx_mtime.tv_sec, status.stx_mtime.tv_nsec}};
  PMFUSE_TRY(outcome_of(utimensat(directory.get(), name.c_str(), times, AT_SYMLINK_NOFOLLOW)));
  return lost_bits == 0 && has_xattrs;
}

}  // namespace pmfuse
