#include "direct/mmap/other_users.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "media/device/process_files.h"
#include "media/device/system_files.h"

namespace pmfuse::client {

// A FUSE mount's device is an unnamed one.
std::optional<FileId> id_of_file(int fd, mode_t type) {
  struct statx status {};
  if (::statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE | STATX_INO, &status) != 0 ||
      (status.stx_mode & S_IFMT) != type || status.stx_dev_major != 0) {
    return std::nullopt;
  }
  return FileId{makedev(0, status.stx_dev_minor), status.stx_ino};
}

std::vector<int> descriptors_of(FileId file) {
  std::vector<int> found;
  for (const std::string& path : find_paths("/proc/thread-self/fd/*")) {
    const int fd = std::stoi(last_name_of(path));
    if (id_of_file(fd, S_IFREG) == file && (::fcntl(fd, F_GETFL) & O_PATH) == 0)
      found.push_back(fd);
  }
  return found;
}

KernelMappings find_kernel_mappings(FileId file, bool in_all_processes) {
  std::vector<std::string> processes;
  if (in_all_processes) processes = find_paths("/proc/[0-9]*");
  processes.emplace_back("/proc/thread-self");
  KernelMappings found;
  for (const std::string& process : processes) {
    const auto mappings = read_mappings(process, file.device);
    if (!mappings) continue;
    for (const ProcessMapping& mapping : *mappings) {
      if (mapping.ino != file.ino) continue;
      found.has_shared |= mapping.is_shared;
      found.has_private |= !mapping.is_shared && mapping.allows_access;
    }
  }
  return found;
}

}  // namespace pmfuse::client
