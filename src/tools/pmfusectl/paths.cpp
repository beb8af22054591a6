#include "tools/pmfusectl/paths.h"

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>

#include <fmt/format.h>

#include "base/printable.h"
#include "tools/pmfusectl/answer.h"

namespace pmfuse {

Address split_path(std::string path) {
  while (path.size() > 1 && path.ends_with('/')) path.pop_back();
  const std::size_t slash = path.rfind('/');
  if (slash == std::string::npos) return {".", path};
  return {slash == 0 ? "/" : path.substr(0, slash), path.substr(slash + 1)};
}

std::string path_of_descriptor(const Descriptor& file) {
  return fmt::format("/proc/self/fd/{}", file.get());
}

Outcome<Place> place_of(const Descriptor& directory) {
  struct stat status {};
  if (fstat(directory.get(), &status) != 0) return problem(errno);
  const Outcome<Json> place = query_for_json(path_of_descriptor(directory), {kPlaceCommand});
  if (!place && place.error().error == ENOTTY)
    return problem(ENOTTY, "it is not in a pmfuse mount");
  if (!place) return tl::unexpected(place.error());
  return Place{status.st_dev, place->value("coffer", std::uint64_t{0}),
               place->value("is_in_snapshot", false)};
}

Outcome<> check_mount_is_writable(const std::string& directory) {
  struct statfs mount {};
  if (statfs(directory.c_str(), &mount) != 0 || mount.f_type != FUSE_SUPER_MAGIC ||
      (mount.f_flags & ST_RDONLY) == 0)
    return {};
  return problem(EROFS, "the mount is read-only; remount it for writing");
}

Outcome<> check_may_write_in(const std::string& directory) {
  PMFUSE_TRY(check_mount_is_writable(directory));
  if (eaccess(directory.c_str(), W_OK | X_OK) == 0 || errno != EACCES) return {};
  return problem(EACCES, "you may not write to " + printable(directory));
}

}  // namespace pmfuse
