#include "direct/client/mount_watch.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <mutex>
#include <shared_mutex>

#include <fmt/format.h>

#include "direct/client/connection.h"

namespace pmfuse {
namespace {

constexpr char kMountTablePath[] = "/proc/thread-self/mountinfo";

unsigned long statvfs_flags_of(const MountEntry& mount) {
  static constexpr std::pair<std::string_view, unsigned long> kFlags[] = {
      {"ro", ST_RDONLY},         {"nosuid", ST_NOSUID},         {"nodev", ST_NODEV},
      {"noexec", ST_NOEXEC},     {"sync", ST_SYNCHRONOUS},      {"noatime", ST_NOATIME},
      {"relatime", ST_RELATIME}, {"nodiratime", ST_NODIRATIME}, {"nosymfollow", 0x2000}};
  unsigned long flags = 0;
  for (const std::string& word : split(mount.flags + ',' + mount.options, ',')) {
    for (const auto& [name, flag] : kFlags) flags |= word == name ? flag : 0;
  }
  return flags;
}

}  // namespace

Outcome<> MountWatch::start(const std::string& path, dev_t device) {
  // It is opened before the table is read, so that no change falls in between.
  const Descriptor low(::open(kMountTablePath, O_RDONLY | O_CLOEXEC));
  if (low) table = copy_high(low.get());
  if (!table) return cannot_attach(path, errno, "the table of mounts cannot be opened");
  const std::vector<MountEntry> mounts = read_mounts(kMountTablePath);
  const std::string number = fmt::format("{}:{}", major(device), minor(device));
  const MountEntry* own = nullptr;
  for (const MountEntry& mount : mounts) {
    const bool is_above =
        mount.mount_point == "/" || (path + '/').starts_with(mount.mount_point + '/');
    if (mount.device == number && is_above &&
        (own == nullptr || mount.mount_point.size() >= own->mount_point.size())) {
      own = &mount;
    }
  }
  if (own == nullptr) return cannot_attach(path, ESTALE, "its mount is not in the table of mounts");
  // A client sees the pool's own ids, which are not those that such a mount shows.
  if (own->is_idmapped())
    return cannot_attach(path, EOPNOTSUPP, "its mount is idmapped; use the mount");
  id_ = own->id;
  namespace_ = own_namespace("mnt");
  take_in(mounts);
  return {};
}

// A poll uses the event up, so no other thread may go on until the table has been read again.
void MountWatch::refresh(const MountBlock& block) {
  const bool hears_alarm = namespace_ != 0 && namespace_ == block.header().alarm_namespace;
  const std::uint64_t stamp = hears_alarm ? block.mounts_stamp() : 0;
  if (stamp != 0 && stamp == stamp_) return;
  const int saved_errno = errno;
  const std::scoped_lock guard(lock);
  pollfd change{table.get(), POLLPRI};
  // Not poll(3), in which the program could cancel the thread.
#ifdef SYS_poll
  const long events = ::syscall(SYS_poll, &change, 1, 0);
#else
  timespec no_wait{};
  const long events = ::syscall(SYS_ppoll, &change, 1, &no_wait, nullptr, 0);
#endif
  if (events != 0) take_in(read_mounts(kMountTablePath));
  stamp_ = stamp;
  errno = saved_errno;
}

void MountWatch::take_in(const std::vector<MountEntry>& mounts) {
  names_.clear();
  for (const MountEntry& mount : mounts) {
    if (mount.id == id_) flags_ = statvfs_flags_of(mount);
    if (mount.parent_id == id_) names_.push_back(last_name_of(mount.mount_point));
  }
  std::ranges::sort(names_);
  has_names_ = !names_.empty();
  ++change_count_;
}

bool MountWatch::meets_mount_point(std::string_view path) {
  if (!has_names_) return false;
  const std::shared_lock guard(lock);
  while (!path.empty()) {
    const std::string_view name = path.substr(0, path.find('/'));
    if (std::binary_search(names_.begin(), names_.end(), name, std::less())) return true;
    path.remove_prefix(std::min(path.size(), name.size() + 1));
  }
  return false;
}

}  // namespace pmfuse
