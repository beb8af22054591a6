// What the tests of coffers on a mount share.
#pragma once

#include <sys/statvfs.h>

#include "mount/helpers.h"

namespace pmfuse {

inline constexpr std::uint64_t kMebi = 1 << 20;

// The errno of a call that returns -1, or 0.
inline int error_of(long result) { return result < 0 ? errno : 0; }

inline struct statvfs space_of(const std::string& path) {
  struct statvfs space {};
  must(statvfs(path.c_str(), &space));
  return space;
}

inline std::uint64_t free_bytes_at(const std::string& path) {
  const struct statvfs space = space_of(path);
  return space.f_bfree * space.f_frsize;
}

// A field of one coffer in `pmfusectl coffer list --json`, as its JSON text.
inline std::string listed(const MountedPool& mount, const std::string& path,
                          const std::string& field) {
  const std::string list = ask_daemon(mount.path(), {kListCoffersCommand}).value();
  const std::size_t coffer = list.find(fmt::format("\"path\":\"{}\"", path));
  if (coffer == std::string::npos) return "unlisted";
  const std::size_t start = list.find(fmt::format("\"{}\":", field), coffer) + field.size() + 3;
  return list.substr(start, list.find_first_of(",}", start) - start);
}

// Unmounts, and expects fsck to find nothing wrong.
inline void expect_sound(MountedPool& mount) {
  mount.unmount();
  EXPECT_THAT(mount.fsck(), Succeeds());
}

}  // namespace pmfuse
