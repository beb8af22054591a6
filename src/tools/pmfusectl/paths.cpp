#include "tools/pmfusectl/paths.h"

#include <sys/stat.h>

#include <fmt/format.h>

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

}  // namespace pmfuse
