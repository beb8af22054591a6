#include "fuse/snapshots/storers.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <cinttypes>
#include <fstream>

#include <fmt/format.h>

#include "media/device/system_files.h"

namespace pmfuse {
namespace {

// A direct mapping shows as one of the pool, but comes with an inaccessible one of its file.
bool maps_for_storing(const std::string& process, const StorerSearch& search) {
  std::ifstream maps(process + "/maps");
  // Such as "7f00-7f10 rw-s 00000000 00:2f 17    /mnt/file".
  for (std::string line; std::getline(maps, line);) {
    char rights[5] = {};
    unsigned major_number = 0;
    unsigned minor_number = 0;
    std::uint64_t ino = 0;
    if (std::sscanf(line.c_str(), "%*s %4s %*s %x:%x %" SCNu64, rights, &major_number,
                    &minor_number, &ino) != 4 ||
        makedev(major_number, minor_number) != search.device) {
      continue;
    }
    if (search.direct_files.contains(ino)) return true;
    if (rights[1] == 'w' && rights[3] == 's' && search.cached_files.contains(ino)) return true;
  }
  return false;
}

// The mode of the link in /proc is that of the open.
bool has_open_for_storing(const std::string& process, const StorerSearch& search) {
  return std::ranges::any_of(find_paths(process + "/fd/*"), [&](const std::string& link) {
    struct stat opened {};
    struct statx file {};
    return lstat(link.c_str(), &opened) == 0 && (opened.st_mode & S_IWUSR) != 0 &&
           statx(AT_FDCWD, link.c_str(), AT_STATX_DONT_SYNC, STATX_INO, &file) == 0 &&
           makedev(file.stx_dev_major, file.stx_dev_minor) == search.device &&
           search.cached_files.contains(file.stx_ino);
  });
}

}  // namespace

std::set<pid_t> find_storers(const StorerSearch& search) {
  std::set<pid_t> found;
  if (search.direct_files.empty() && search.cached_files.empty()) return found;
  for (const std::string& process : find_paths("/proc/[0-9]*")) {
    if (maps_for_storing(process, search) ||
        (search.has_writeback_cache && has_open_for_storing(process, search))) {
      found.insert(std::stoi(last_name_of(process)));
    }
  }
  return found;
}

// Descriptors come first, since a mapping needs one and may outlast it.
bool may_come_to_store(pid_t process, dev_t device, Ino ino) {
  const std::string directory = fmt::format("/proc/{}", process);
  const StorerSearch search{device, {}, {ino}, /*has_writeback_cache=*/false};
  return has_open_for_storing(directory, search) || maps_for_storing(directory, search);
}

std::set<pid_t> children_of(const std::set<pid_t>& processes) {
  std::set<pid_t> children;
  for (const pid_t process : processes) {
    for (const std::string& list : find_paths(fmt::format("/proc/{}/task/*/children", process))) {
      std::ifstream numbers(list);
      for (pid_t child = 0; numbers >> child;) children.insert(child);
    }
  }
  return children;
}

}  // namespace pmfuse
