#include "format/pool_search.h"

#include <fcntl.h>
#include <strings.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include <fmt/format.h>

#include "base/printable.h"
#include "format/growth.h"
#include "format/superblock.h"
#include "media/device/mapped_medium.h"
#include "media/device/pool_mounts.h"

namespace pmfuse {
namespace {

bool is_trusted_owner(uid_t owner) { return owner == 0 || owner == ::geteuid(); }

// Mapping a file would fill its holes on tmpfs, so other people's formats are only read.
bool has_magic(int fd, std::uint64_t size_bytes) {
  if (size_bytes < kPoolBytesMin) return false;
  const auto is_at = [&](Offset offset) {
    PmSuperblock copy{};
    return ::pread(fd, &copy, sizeof copy, static_cast<off_t>(offset)) > 0 && copy.magic == kMagic;
  };
  return is_at(0) || is_at(backup_superblock_at(size_bytes / kExtentBytes * kExtentBytes));
}

class PoolFinder {
 public:
  void try_path(const std::string& path) {
    struct stat status {};
    if (::stat(path.c_str(), &status) != 0 || !seen_.emplace(status.st_dev, status.st_ino).second)
      return;
    if (::access(path.c_str(), R_OK) != 0) return found_.forbidden.push_back(path);
    if (S_ISREG(status.st_mode)) {
      const Descriptor file(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
      if (!file || !has_magic(file.get(), status.st_size)) return;
    }
    const auto medium = MappedMedium::open(path, {.read_only = true, .without_lock = true});
    if (!medium) return;
    const Outcome<FoundSuperblock> found = find_superblock(**medium);
    if (!found) return;
    found_.pools.push_back(
        {path, found->superblock, growable_bytes((*medium)->file(), found->superblock.size_bytes)});
  }

  // Follows no link, and enters no other mount, whose daemon might not answer.
  void try_folder(const std::string& folder, int levels) {
    const std::optional<dev_t> device = device_number_at(folder);
    std::error_code error;
    for (std::filesystem::directory_iterator at(folder, error), end; at != end;
         at.increment(error)) {
      const std::string path = at->path();
      struct statx status {};
      if (::statx(AT_FDCWD, path.c_str(), AT_SYMLINK_NOFOLLOW | AT_STATX_DONT_SYNC,
                  STATX_TYPE | STATX_MODE | STATX_UID | STATX_SIZE, &status) != 0 ||
          makedev(status.stx_dev_major, status.stx_dev_minor) != device ||
          !is_trusted_owner(status.stx_uid)) {
        continue;
      }
      if (S_ISREG(status.stx_mode) && (status.stx_mode & S_IWOTH) == 0 &&
          status.stx_size >= kPoolBytesMin)
        try_path(path);
      if (S_ISDIR(status.stx_mode) && levels > 1) try_folder(path, levels - 1);
    }
  }

  PoolSearch finish() && {
    std::ranges::sort(found_.pools, {}, &FoundPool::path);
    return std::move(found_);
  }

 private:
  std::set<std::pair<dev_t, ino_t>> seen_;
  PoolSearch found_;
};

std::string printable_list(const std::vector<std::string>& paths) {
  std::string text;
  for (const std::string& path : paths) text += (text.empty() ? "" : ", ") + printable(path);
  return text;
}

}  // namespace

PoolSearch find_pools(const std::string& root) {
  constexpr int kLevels = 2;
  PoolFinder finder;
  for (const std::string& device : find_paths(root + "/dev/dax*")) finder.try_path(device);
  for (const std::string& pool : pools_in_fstab()) finder.try_path(root + pool);
  for (const MountEntry& mount : read_mounts(root + "/proc/self/mountinfo")) {
    if (mount.type == kMountType) {
      if (is_trusted_owner(owner_of(mount))) finder.try_path(root + mount.source);
    } else if (mount.source.starts_with("/dev/pmem") && !mount.type.starts_with("fuse")) {
      finder.try_folder(root + mount.mount_point, kLevels);
    }
  }
  finder.try_folder(root + "/dev/shm", kLevels);
  return std::move(finder).finish();
}

Outcome<std::string> resolve_pool(const std::string& name, const std::string& mount_point) {
  const bool is_label = ::strncasecmp(name.c_str(), "LABEL=", 6) == 0;
  const bool is_uuid = ::strncasecmp(name.c_str(), "UUID=", 5) == 0;
  if ((!is_label && !is_uuid) || ::access(name.c_str(), F_OK) == 0) return name;
  const char* const kind = is_label ? "label" : "UUID";
  std::string value = name.substr(name.find('=') + 1);
  // blkid prints them in quotes, and fstab allows that.
  if (value.size() >= 2 && value.starts_with('"') && value.ends_with('"'))
    value = value.substr(1, value.size() - 2);
  if (value.empty()) return problem(EINVAL, fmt::format("give a {} after {}", kind, name));

  const PoolSearch search = find_pools();
  std::vector<std::string> paths;
  for (const FoundPool& pool : search.pools) {
    if (is_label ? label_of(pool.superblock) == value
                 : ::strcasecmp(uuid_of(pool.superblock).c_str(), value.c_str()) == 0) {
      paths.push_back(pool.path);
    }
  }
  if (paths.size() == 1) return paths[0];
  if (const std::optional<MountEntry> mount = pmfuse_mount_at(mount_point)) {
    const auto is_mounted = [&](const std::string& path) { return is_mount_of(*mount, path); };
    if (const auto same = std::ranges::find_if(paths, is_mounted); same != paths.end())
      return *same;
  }
  if (!paths.empty()) {
    return problem(ENOTUNIQ,
                   fmt::format("{} pools have the {} '{}': {}; name one by its path", paths.size(),
                               kind, printable(value), printable_list(paths)));
  }
  const std::string unread =
      search.forbidden.empty()
          ? ""
          : fmt::format(", but you may not read {}", printable_list(search.forbidden));
  return problem(ENOENT, fmt::format("no pool with the {} '{}' was found{}; 'pmfusectl doctor' "
                                     "lists those that can be, and any other needs its path",
                                     kind, printable(value), unread));
}

}  // namespace pmfuse
