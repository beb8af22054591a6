#include "fuse/snapshots/storers.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>

#include <absl/functional/function_ref.h>
#include <fmt/format.h>

#include "media/device/process_files.h"
#include "media/device/system_files.h"

namespace pmfuse {
namespace {

// The mode of a link in /proc to an open file is that of the open.
bool was_opened_for_writing(const std::string& link) {
  struct stat opened {};
  return lstat(link.c_str(), &opened) == 0 && (opened.st_mode & S_IWUSR) != 0;
}

bool has_mapping(const std::string& process, dev_t device,
                 absl::FunctionRef<bool(const ProcessMapping&)> is_wanted) {
  const auto mappings = read_mappings(process, device);
  return mappings && std::ranges::any_of(*mappings, is_wanted);
}

// A direct mapping shows as one of the pool, but comes with an inaccessible one of its file.
bool maps_for_storing(const std::string& process, const StorerSearch& search) {
  return has_mapping(process, search.device, [&](const ProcessMapping& file) {
    return search.direct_files.contains(file.ino) ||
           (file.is_shared && file.allows_stores && search.cached_files.contains(file.ino));
  });
}

bool has_open_for_storing(const std::string& process, dev_t device, const std::set<Ino>& files) {
  return std::ranges::any_of(find_paths(process + "/fd/*"), [&](const std::string& link) {
    struct statx file {};
    return was_opened_for_writing(link) &&
           statx(AT_FDCWD, link.c_str(), AT_STATX_DONT_SYNC, STATX_INO, &file) == 0 &&
           makedev(file.stx_dev_major, file.stx_dev_minor) == device &&
           files.contains(file.stx_ino);
  });
}

// A process whose first thread has ended shows its files and mappings only under another thread.
std::string live_view_of(const std::string& process) {
  constexpr nlink_t kLinksWithOneThread = 3;
  struct stat tasks {};
  if (stat((process + "/task").c_str(), &tasks) != 0 || tasks.st_nlink <= kLinksWithOneThread)
    return process;
  const auto has_memory = [](const std::string& path) {
    char first = 0;
    return readlink((path + "/exe").c_str(), &first, 1) == 1;
  };
  if (has_memory(process)) return process;
  for (const std::string& task : find_paths(process + "/task/*")) {
    if (has_memory(task)) return "/proc/" + last_name_of(task);
  }
  return process;
}

// A process may hand its files to a child and end, so /proc is listed once more at the end.
std::set<pid_t> find_processes(std::set<pid_t> skipped,
                               absl::FunctionRef<bool(const std::string&)> is_wanted) {
  std::set<pid_t> found;
  for (int listing = 0; listing < 2; ++listing) {
    for (const std::string& process : find_paths("/proc/[0-9]*")) {
      const pid_t id = std::stoi(last_name_of(process));
      if (skipped.insert(id).second && is_wanted(live_view_of(process))) found.insert(id);
    }
  }
  return found;
}

}  // namespace

std::set<pid_t> find_storers(const StorerSearch& search) {
  if (search.direct_files.empty() && search.cached_files.empty()) return {};
  return find_processes({}, [&](const std::string& process) {
    return maps_for_storing(process, search) ||
           (search.has_writeback_cache &&
            has_open_for_storing(process, search.device, search.cached_files));
  });
}

// Descriptors come first, since a mapping needs one and may outlast it. A mapping that is read-only
// counts if mprotect could change that.
std::set<pid_t> find_possible_storers(dev_t device, Ino ino, const std::set<pid_t>& known) {
  return find_processes(known, [&](const std::string& process) {
    const auto could_take_stores = [&](const ProcessMapping& file) {
      return file.ino == ino && file.is_shared &&
             was_opened_for_writing(
                 fmt::format("{}/map_files/{:x}-{:x}", process, file.begin, file.end));
    };
    return has_open_for_storing(process, device, {ino}) ||
           has_mapping(process, device, could_take_stores);
  });
}

}  // namespace pmfuse
