#include "fuse/coffers/users.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include <fmt/format.h>

#include "media/device/system_files.h"
#include "verify/fsck/fsck.h"

namespace pmfuse {
namespace {

// Paths end with a slash here, so that a prefix is an ancestor.
std::string with_slash(const std::string& path) { return path.ends_with('/') ? path : path + '/'; }

// A mount on a name under `path`, or a bind mount of one.
std::optional<std::string> find_mount(const std::string& process, dev_t device,
                                      const std::string& path) {
  const std::string ours = fmt::format("{}:{}", major(device), minor(device));
  const std::vector<MountEntry> mounts = read_mounts(process + "/mountinfo");
  for (const MountEntry& host : mounts) {
    if (host.device != ours) continue;
    const std::string root = with_slash(host.root);
    if (root.starts_with(path)) return "it is bind-mounted on " + printable(host.mount_point);
    const std::string top = with_slash(host.mount_point);
    for (const MountEntry& guest : mounts) {
      const std::string place = with_slash(guest.mount_point);
      if (guest.parent_id == host.id && place.starts_with(top) &&
          (root + place.substr(top.size())).starts_with(path)) {
        return "something is mounted on " + printable(guest.mount_point);
      }
    }
  }
  return std::nullopt;
}

}  // namespace

std::string name_of_process(const std::string& process) {
  return fmt::format("process {} ({})", last_name_of(process),
                     printable(read_text(process + "/comm")));
}

std::optional<std::string> find_user(Volume& engine, dev_t device, CofferId coffer) {
  const std::optional<SubtreeUser> user =
      find_user_of_subtree(device, engine.admin().path_of_coffer(coffer),
                           [&](Ino ino) { return engine.coffer_of(ino) == coffer; });
  return user ? std::optional(user->text) : std::nullopt;
}

std::optional<SubtreeUser> find_user_of_subtree(dev_t device, const Result<std::string>& top,
                                                absl::FunctionRef<bool(Ino)> is_inside) {
  std::string used;
  const auto leads_inside = [&](const std::string& link) {
    struct statx status {};
    const bool does = statx(AT_FDCWD, link.c_str(), AT_STATX_DONT_SYNC, STATX_INO, &status) == 0 &&
                      makedev(status.stx_dev_major, status.stx_dev_minor) == device &&
                      is_inside(status.stx_ino);
    if (does) used = link;
    return does;
  };
  const Result<std::string> path = top.map(with_slash);
  std::set<std::pair<std::string, std::string>> views;  // Mount namespaces and roots.

  const std::vector<std::string> processes = find_paths("/proc/[0-9]*");
  if (processes.empty() && (errno == EMFILE || errno == ENFILE))
    return SubtreeUser{
        "something there is cached or open, and the daemon has no descriptor left to learn which"};
  for (const std::string& process : processes) {
    const char* use = nullptr;
    if (leads_inside(process + "/cwd")) use = "has its working directory there";
    if (leads_inside(process + "/root")) use = "has its root there";
    if (leads_inside(process + "/exe")) use = "runs a program from there";
    if (std::ranges::any_of(find_paths(process + "/fd/*"), leads_inside)) {
      use = "has a file open there";
    }
    if (use != nullptr)
      return SubtreeUser{fmt::format("{} {}", name_of_process(process), use), used};

    // Anyone may read another's mountinfo, but not these links, so without them it is read anyway.
    std::error_code error;
    const std::string space = std::filesystem::read_symlink(process + "/ns/mnt", error);
    const std::string root = std::filesystem::read_symlink(process + "/root", error);
    if (!path || (!space.empty() && !views.emplace(space, root).second)) continue;
    if (const auto mount = find_mount(process, device, *path)) {
      return SubtreeUser{fmt::format("{}, as {} sees it", *mount, name_of_process(process))};
    }
  }
  return std::nullopt;
}

}  // namespace pmfuse
