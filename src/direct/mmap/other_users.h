// What /proc tells of a file's other descriptors and mappings, of which the daemon hears nothing.
#pragma once

#include <sys/types.h>

#include <optional>
#include <vector>

#include "format/objects.h"

namespace pmfuse::client {

struct FileId {
  bool operator==(const FileId&) const = default;

  dev_t device = 0;
  Ino ino = 0;
};

// Nothing unless the file is of that type, and could be on a FUSE mount. It asks no daemon.
std::optional<FileId> id_of_file(int fd, mode_t type);

// This process's, but for those with O_PATH.
std::vector<int> descriptors_of(FileId file);

struct KernelMappings {
  bool has_shared = false;
  bool has_private = false;  // Leaving out those with no access.
};
KernelMappings find_kernel_mappings(FileId file, bool in_all_processes);

}  // namespace pmfuse::client
