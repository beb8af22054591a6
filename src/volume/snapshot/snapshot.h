// Snapshots: read-only trees that show a directory as it was at one instant.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/result.h"
#include "core/fs/types.h"
#include "volume/range_set.h"

namespace pmfuse {

class Volume;

struct SnapshotSummary {
  std::uint64_t inodes = 0;
  std::uint64_t shared_pages = 0;
  std::uint64_t copied_pages = 0;
  // The coffers that the snapshot shows as empty directories. Each path starts with a slash.
  std::vector<std::string> nested_coffers;
};

// For stores that reach a file with no call of the engine. All run while the coffer is frozen and
// its clients are halted, so they must not call the engine.
struct SnapshotHooks {
  // Before anything is read. A failure ends the snapshot.
  std::function<Outcome<>()> on_frozen = [] { return Outcome<>(); };
  // After all has been read, and before the snapshot has a name. A failure ends it.
  std::function<Outcome<>()> on_copied = [] { return Outcome<>(); };
  // Now and then, with the number of inodes done. True ends the snapshot with EINTR.
  std::function<bool(std::uint64_t)> gives_up = [](std::uint64_t) { return false; };
  // The pages of a file that are to be copied, so that writing them still needs no space.
  std::function<RangeSet(Ino)> parts_to_copy = [](Ino) { return RangeSet(); };
};

// Makes `name` in `parent` a snapshot of `directory`. It is durable on return, and after a failure
// or a crash absent. The caller is in no call.
Outcome<SnapshotSummary> take_snapshot(Volume& volume, Ino directory, Ino parent,
                                       std::string_view name, const SnapshotHooks& hooks = {});

// Hears of each name inside a tree as it is removed. It must not wait, or call the engine.
using NameListener = std::function<void(Ino directory, std::string_view name, Ino file)>;

// The name goes at once and durably, and the space has come back on return, but for files in use.
// `gives_up` is asked between calls. After that, or a failure, the rest waits for the next mount.
Outcome<> delete_snapshot(
    Volume& volume, Ino parent, std::string_view name,
    const std::function<bool()>& gives_up = [] { return false; }, NameListener on_removal = {});

struct SnapshotInfo {
  std::string path;  // From `top`, starting with a slash; empty for `top` itself.
  Ino root;
  Time taken;
};

// Those at or below `top`, in every coffer, sorted by path.
Outcome<std::vector<SnapshotInfo>> list_snapshots(Volume& volume, Ino top);

}  // namespace pmfuse
