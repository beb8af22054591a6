// The paths that commands are given, and where in a mount they lead.
#pragma once

#include <sys/types.h>

#include <string>

#include "base/descriptor.h"
#include "base/result.h"

namespace pmfuse {

// A name, as the daemon is told of it. This works even if what it names cannot be entered.
struct Address {
  std::string directory;
  std::string name;
};
Address split_path(std::string path);

// Leads to what the descriptor has open, however that has been renamed since.
std::string path_of_descriptor(const Descriptor& file);

struct Place {
  dev_t device;
  std::uint64_t coffer;
  bool is_in_snapshot;
};
// ENOTTY if the directory is not in a pmfuse mount.
Outcome<Place> place_of(const Descriptor& directory);

// The kernel checks nothing before it passes an ioctl on, and the daemon sees neither who may write
// to a directory, nor that a bind mount is read-only. So a command that changes the pool asks here.
// Whatever else is wrong with the directory is left for the request to report.
Outcome<> check_mount_is_writable(const std::string& directory);
// The same for one that adds or removes a name.
Outcome<> check_may_write_in(const std::string& directory);

}  // namespace pmfuse
