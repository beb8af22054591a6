#include "volume/snapshot/live_walk.h"

#include <sys/stat.h>

namespace pmfuse {
namespace {

struct WalkLevel {
  Ino directory;
  std::size_t path_bytes;
  std::vector<std::string> names;  // Those still to visit.
};

Result<> read_level(Volume& volume, WalkLevel& level, bool with_files) {
  const auto note = [&](const DirectoryEntry& entry) {
    const bool is_wanted = entry.type == S_IFDIR || (with_files && entry.type == S_IFREG);
    if (is_wanted && entry.name != "." && entry.name != "..") level.names.emplace_back(entry.name);
    return true;
  };
  return volume.read_directory(level.directory, 0, note, /*keep_times=*/true);
}

}  // namespace

Result<> walk_live_tree(Volume& volume, Ino top, bool with_files,
                        absl::FunctionRef<bool(const Stat&, std::string_view path)> visit) {
  std::vector<WalkLevel> levels{{top, 0}};
  PMFUSE_TRY(read_level(volume, levels.back(), with_files));
  std::string path;
  while (levels.size() > 1 || !levels.back().names.empty()) {
    WalkLevel& level = levels.back();
    if (level.names.empty()) {
      volume.forget(level.directory);
      levels.pop_back();
      continue;
    }
    const Result<Stat> found = volume.lookup(level.directory, level.names.back());
    path.resize(level.path_bytes);
    (path += '/') += level.names.back();
    level.names.pop_back();
    if (!found) continue;
    // Only damage, by making a loop, leads back to the top.
    if (found->ino != top && visit(*found, path) && S_ISDIR(found->mode)) {
      levels.push_back({found->ino, path.size()});
      std::ignore = read_level(volume, levels.back(), with_files);
    } else {
      volume.forget(found->ino);
    }
  }
  return {};
}

}  // namespace pmfuse
