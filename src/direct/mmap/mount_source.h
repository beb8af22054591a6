// Mapping a file of a mount directly: the program's side of protocol.h.
//
// A direct mapping and the kernel's page cache would be two copies. New opens of a mapped file
// bypass the cache, but the program's own descriptor was opened before. So it gets O_DIRECT, which
// FUSE lets any descriptor have at any time, with no rules of alignment.
#pragma once

#include <optional>

#include "direct/mmap/mapping_table.h"

namespace pmfuse::client {

struct MountMapOptions {
  // If so, the call is left to the kernel unless the file is mapped directly already.
  bool only_if_mapped = false;
  // Another process may have this very open, and may have mapped it through the kernel.
  bool may_be_shared = false;
  // The process's other descriptors of the file may get O_DIRECT too, rather than be in the way.
  bool may_change_others = false;
};

struct MountMapResult {
  // Nothing if the call is to be left to the kernel.
  std::optional<Outcome<void*>> mapped;
  std::string reason;  // Why, unless the file is not on a pmfuse mount or was not wanted.
};

// For a shared mapping. Only one thread of a process may be in here, or be mapping a file through
// the kernel, at a time.
MountMapResult map_on_mount(MappingTable& table, int fd, const MapArguments& call,
                            const MountMapOptions& options);

// True if the descriptor's file is mapped directly, and it must therefore keep O_DIRECT.
bool must_bypass_cache(int fd);
// Before a private mapping of a descriptor that has O_DIRECT, which needs the page cache after all.
void announce_private_mapping(int fd);

// For a process that is entering a sandbox: its mappings stay, but make no more system calls of
// their own.
void stop_asking_mounts();
bool is_asking_mounts();

}  // namespace pmfuse::client
