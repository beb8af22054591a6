// Who is calling. Asking the kernel takes longer than a whole file operation, so each thread asks
// once, and again after refresh_credentials().
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <vector>

namespace pmfuse::client {

struct Credentials {
  // The calling thread's. Equal ones are the same object, which lives as long as the process.
  static const Credentials& current();

  bool is_in_group(gid_t group) const;
  bool can(int capability) const { return (capabilities >> capability & 1) != 0; }
  // Those that access(2) judges by.
  Credentials real() const;
  bool operator==(const Credentials&) const = default;

  uid_t uid = 0;  // The file system's ids, which follow the effective ones.
  gid_t gid = 0;
  std::vector<gid_t> groups;  // Sorted.
  std::uint64_t capabilities = 0;
  mode_t umask = 0;

  uid_t real_uid = 0;
  gid_t real_gid = 0;
  std::uint64_t real_capabilities = 0;

  // The fs.protected_* settings of the machine.
  int protected_hardlinks = 1;
  int protected_symlinks = 1;
  int protected_regular = 0;
};

// Call after a change of ids, groups, capabilities or umask. Safe in a signal handler.
void refresh_credentials();
// Quicker, for the umask alone, which some programs change for each file.
void refresh_umask();

}  // namespace pmfuse::client
