#include "volume/lost_data.h"

#include <deque>

#include <fmt/format.h>

#include "core/fs/inode_ops.h"
#include "volume/coffer_table.h"

namespace pmfuse {
namespace {

// A file does not know its names, so its path takes a search, which stops after this many entries.
constexpr std::int64_t kSearchedEntriesMax = 1 << 19;
// What a directory counts for, since it has to be loaded and its path kept.
constexpr std::int64_t kDirectoryCost = 32;

// A path from the coffer's root, the shortest if there are several. Passes over busy directories.
std::optional<std::string> search_path(Call& call, Offset inode) {
  std::deque<std::pair<Pin, std::string>> directories;
  directories.emplace_back(call.try_pin(call.fs.root()), "");
  std::optional<std::string> found;
  for (std::int64_t budget = kSearchedEntriesMax; !found && budget > 0 && !directories.empty();
       directories.pop_front()) {
    CachedInode& directory = *directories.front().first;
    const std::string& path = directories.front().second;
    if (!try_write_lock_briefly(call, directory)) continue;
    const WriteLock lock(call, directory, std::adopt_lock);
    entries_of(directory).scan(call.fs.view(), 0, [&](const NameIndex::Entry& entry) {
      if (entry.target.offset() == inode) {
        found = fmt::format("{}/{}", path, entry.name);
      } else if (entry.target.tag() == S_IFDIR >> 12 && path.size() < PATH_MAX) {
        directories.emplace_back(call.pin_target(directory, entry.target),
                                 fmt::format("{}/{}", path, entry.name));
        budget -= kDirectoryCost;
      }
      return !found && --budget > 0;
    });
  }
  return found;
}

}  // namespace

std::string path_of_root(CofferTable& table, CofferId id) {
  std::string path;
  while (id != table.pool.root_coffer()) {
    // Only damage, by making a loop, gets to the limit.
    const Offset gate = path.size() > PATH_MAX ? Offset{} : table.gate_of(id);
    if (gate == 0) return "..." + path;
    id = table.extents.owner(extent_of(gate));
    Result<Call> parent = table.try_enter(id);
    const std::optional<std::string> above = parent ? search_path(*parent, gate) : std::nullopt;
    if (!above) return "..." + path;
    path.insert(0, *above);
  }
  return path;
}

int log_path_of_lost_data(Call& call, const LostData& lost,
                          absl::FunctionRef<std::string()> root_path) {
  if (!call.fs.health.may_log_lost_data(lost)) return EIO;
  std::string file = fmt::format("inode {}", call.fs.pool.ino_of(lost.inode));
  try {
    if (const std::optional<std::string> path = search_path(call, lost.inode))
      file = fmt::format("{:?} ({})", root_path() + *path, file);
  } catch (const Damage&) {
    file += ", whose path is hidden by damage";  // A call that needs that name will report it.
  } catch (const CallAborted&) {
    return ENOTCONN;
  }
  log_lost_data(lost, file);
  return EIO;
}

}  // namespace pmfuse
