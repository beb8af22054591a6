#include "fuse/coffers/users.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <charconv>
#include <filesystem>
#include <fstream>
#include <map>
#include <set>
#include <sstream>

#include <fmt/core.h>

#include "check/fsck.h"

namespace pmfuse {
namespace {

// Processes come and go, so a directory that cannot be read is just empty.
std::vector<std::string> numbered_entries(const std::string& directory) {
  std::vector<std::string> paths;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(directory, error), end; !error && entry != end;
       entry.increment(error)) {
    if (std::isdigit(entry->path().filename().c_str()[0]) != 0) paths.push_back(entry->path());
  }
  return paths;
}

// mountinfo writes a space as \040, and so on.
std::string unescaped(std::string_view field) {
  std::string text;
  for (std::size_t i = 0; i < field.size(); ++i) {
    unsigned char letter = field[i];
    if (letter == '\\' && i + 3 < field.size()) {
      std::from_chars(&field[i + 1], &field[i + 1] + 3, letter, 8);
      i += 3;
    }
    text += static_cast<char>(letter);
  }
  return text;
}

// Paths end with a slash here, so that a prefix is an ancestor.
std::string with_slash(const std::string& path) { return path.ends_with('/') ? path : path + '/'; }

struct MountLine {
  int parent;
  std::string device;
  std::string root;  // The directory of its file system that it shows.
  std::string mount_point;
};

std::map<int, MountLine> mounts_of(const std::string& process) {
  std::map<int, MountLine> mounts;
  std::ifstream file(process + "/mountinfo");
  for (std::string line; std::getline(file, line);) {
    int id = 0;
    MountLine mount{};
    std::istringstream(line) >> id >> mount.parent >> mount.device >> mount.root >>
        mount.mount_point;
    mounts[id] = {mount.parent, mount.device, with_slash(unescaped(mount.root)),
                  with_slash(unescaped(mount.mount_point))};
  }
  return mounts;
}

// A mount on a name under `path`, or a bind mount of one.
std::optional<std::string> find_mount(const std::string& process, dev_t device,
                                      const std::string& path) {
  const std::string ours = fmt::format("{}:{}", major(device), minor(device));
  const std::map<int, MountLine> mounts = mounts_of(process);
  for (const auto& [id, mount] : mounts) {
    const std::string shown = printable(mount.mount_point.substr(0, mount.mount_point.size() - 1));
    if (mount.device == ours && mount.root.starts_with(path)) {
      return fmt::format("it is bind-mounted on {}", shown);
    }
    const auto found = mounts.find(mount.parent);
    if (found == mounts.end() || found->second.device != ours) continue;
    const MountLine& parent = found->second;
    if (mount.mount_point.starts_with(parent.mount_point) &&
        (parent.root + mount.mount_point.substr(parent.mount_point.size())).starts_with(path)) {
      return fmt::format("something is mounted on {}", shown);
    }
  }
  return std::nullopt;
}

std::string name_of_process(const std::string& process) {
  std::string command;
  std::getline(std::ifstream(process + "/comm"), command);
  return fmt::format("process {} ({})", process.substr(process.rfind('/') + 1), printable(command));
}

}  // namespace

std::optional<std::string> find_user(Engine& engine, dev_t device, CofferId coffer) {
  const auto leads_inside = [&](const std::string& link) {
    struct statx status {};
    return statx(AT_FDCWD, link.c_str(), AT_STATX_DONT_SYNC, STATX_INO, &status) == 0 &&
           makedev(status.stx_dev_major, status.stx_dev_minor) == device &&
           engine.coffer_of(status.stx_ino) == coffer;
  };
  const Result<std::string> path = engine.path_of_coffer(coffer).map(with_slash);
  std::set<std::pair<std::string, std::string>> views;  // Mount namespaces and roots.

  for (const std::string& process : numbered_entries("/proc")) {
    const char* use = nullptr;
    if (leads_inside(process + "/cwd")) use = "has its working directory there";
    if (leads_inside(process + "/root")) use = "has its root there";
    if (leads_inside(process + "/exe")) use = "runs a program from there";
    if (std::ranges::any_of(numbered_entries(process + "/fd"), leads_inside)) {
      use = "has a file open there";
    }
    if (use != nullptr) return fmt::format("{} {}", name_of_process(process), use);

    // Anyone may read another's mountinfo, but not these links, so without them it is read anyway.
    std::error_code error;
    const std::string space = std::filesystem::read_symlink(process + "/ns/mnt", error);
    const std::string root = std::filesystem::read_symlink(process + "/root", error);
    if (!path || (!space.empty() && !views.emplace(space, root).second)) continue;
    if (const auto mount = find_mount(process, device, *path)) {
      return fmt::format("{}, as {} sees it", *mount, name_of_process(process));
    }
  }
  return std::nullopt;
}

}  // namespace pmfuse
