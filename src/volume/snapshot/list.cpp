// Finding snapshots. There is no table of them, so this reads the directories.
#include "core/fs/flags.h"
#include "volume/snapshot/live_walk.h"
#include "volume/snapshot/snapshot.h"

namespace pmfuse {
namespace {

Result<std::vector<SnapshotInfo>> find_snapshots(Volume& volume, Ino top) {
  std::vector<SnapshotInfo> found;
  if (const Stat own = PMFUSE_TRY(volume.get_attributes(top)); is_in_snapshot(own.flags)) {
    const Stat above = PMFUSE_TRY(volume.lookup(top, ".."));
    volume.forget(above.ino);
    if (!is_in_snapshot(above.flags)) found.push_back({"", top, own.birth_time});
    return found;
  }
  const auto note = [&](const Stat& directory, std::string_view path) {
    if (!is_in_snapshot(directory.flags)) return true;
    found.push_back({std::string(path), directory.ino, directory.birth_time});
    return false;
  };
  PMFUSE_TRY(walk_live_tree(volume, top, /*with_files=*/false, note));
  std::ranges::sort(found, {}, &SnapshotInfo::path);
  return found;
}

}  // namespace

Outcome<std::vector<SnapshotInfo>> list_snapshots(Volume& volume, Ino top) {
  return find_snapshots(volume, top).map_error(plain_problem);
}

}  // namespace pmfuse
