#include "direct/mmap/other_users.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <fmt/format.h>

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

// A line is like "7f00-7f10 rw-s 00000000 00:2d 1234 /mnt/file".
KernelMappings find_kernel_mappings(FileId file, bool in_all_processes) {
  const std::string wanted =
      fmt::format(" {:02x}:{:02x} {} ", major(file.device), minor(file.device), file.ino);
  std::vector<std::string> paths;
  if (in_all_processes) paths = find_paths("/proc/[0-9]*/maps");
  paths.emplace_back("/proc/thread-self/maps");
  KernelMappings found;
  for (const std::string& path : paths) {
    const std::string text = read_text(path);
    for (std::size_t at = 0; (at = text.find(wanted, at)) != std::string::npos; ++at) {
      const std::string access = text.substr(text.find(' ', text.rfind('\n', at) + 1) + 1, 4);
      found.has_shared |= access.ends_with('s');
      found.has_private |= access.ends_with('p') && access != "---p";
    }
  }
  return found;
}

}  // namespace pmfuse::client
