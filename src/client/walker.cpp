#include "client/walker.h"

#include <climits>

namespace pmfuse::client {
namespace {

constexpr unsigned kLinksFollowedMax = 40;
constexpr unsigned long kNoSymlinkFollow = 0x2000;  // ST_NOSYMFOLLOW, which older libcs lack.

std::string_view without_leading_slashes(std::string_view path) {
  while (path.starts_with('/')) path.remove_prefix(1);
  return path;
}

struct SplitPath {
  std::string_view directories;  // Empty, or ends with a slash.
  std::string_view name;
  bool has_trailing_slash;
};

SplitPath split_path(std::string_view path) {
  path = without_leading_slashes(path);
  std::size_t end = path.size();
  while (end > 0 && path[end - 1] == '/') --end;
  std::size_t begin = end;
  while (begin > 0 && path[begin - 1] != '/') --begin;
  return {{path.data(), begin}, {path.data() + begin, end - begin}, end != path.size()};
}

}  // namespace

Walker::Walker(FileSystem& file_system, const Credentials& caller)
    : engine_(file_system.engine_), settings_(file_system.settings_), caller_(caller) {}

Walker::Walker(FileSystem& file_system) : Walker(file_system, Credentials::current()) {
  if (settings_.uses_pivots) lease_ = file_system.stages_->take(engine_);
  if (lease_) lease_->stage->prepare(caller_);
}

Result<Directory> Walker::open_start(Ino start) {
  const Stat stat = PMFUSE_TRY(engine_.get_attributes(start));
  return Directory{Held::borrow(engine_, start), PMFUSE_TRY(rights_to(engine_, caller_, stat))};
}

Result<Found> Walker::look_up(const Directory& directory, std::string_view name) {
  const Ino parent = directory.inode.ino();
  const bool goes_up = name == "..";
  if (goes_up && parent == settings_.root) {
    if (settings_.is_subtree) return refuse(kLeavesTheTree);
    name = ".";
  }
  const Result<Stat> stat = engine_.lookup(parent, name);
  if (stat) return Found{Held::adopt(engine_, stat->ino), *stat};
  // Only the kernel remembers where a removed directory was.
  const bool is_lost = goes_up && stat.error() == ENOENT && settings_.is_subtree;
  return refuse(is_lost ? kLeavesTheTree : stat.error());
}

Result<Found> Walker::look_up(const Place& place) {
  return look_up(place.directory, place.name.empty() ? "." : place.name);
}

// Returns the link's text, and moves `directory` to where that starts.
Result<std::string_view> Walker::enter_link(Directory& directory, const Found& link) {
  if (++links_followed_ > kLinksFollowedMax || (settings_.mount_flags & kNoSymlinkFollow) != 0)
    return refuse(ELOOP);
  const std::string_view text =
      link_texts_.emplace_front(PMFUSE_TRY(engine_.read_link(link.stat.ino)));
  if (text.empty()) return refuse(ENOENT);
  if (text.starts_with('/')) {
    if (settings_.is_subtree) return refuse(kLeavesTheTree);
    directory = PMFUSE_TRY(open_start(settings_.root));
  }
  return without_leading_slashes(text);
}

Result<bool> Walker::descend(Directory& directory, std::string_view name) {
  if (!directory.rights.may_search) return refuse(EACCES);
  if (name == ".") return true;
  if (lease_) ++lease_->stage->counts.lookups;
  Result<Found> found = look_up(directory, name);
  if (!found) return refuse(found.error());
  if (S_ISLNK(found->stat.mode)) {
    const std::string_view target = PMFUSE_TRY(enter_link(directory, *found));
    PMFUSE_TRY(descend_all(directory, target));
    return false;
  }
  directory.rights = PMFUSE_TRY(rights_to(engine_, caller_, found->stat));
  directory.inode = std::move(found->inode);
  return name != "..";
}

Result<> Walker::descend_all(Directory& directory, std::string_view path) {
  while (!path.empty()) PMFUSE_TRY(descend(directory, take_name(path)));
  return {};
}

Result<Place> Walker::place_of(At at) {
  if (at.path.empty()) return refuse(ENOENT);
  if (at.path.size() >= PATH_MAX) return refuse(ENAMETOOLONG);
  links_followed_ = 0;
  const Ino start = at.path.starts_with('/') ? settings_.root : at.start;
  const auto [path, name, has_trailing_slash] = split_path(at.path);

  // The first stage: skip as much of the path as a pivot knows.
  Stage* stage = lease_ ? lease_->stage.get() : nullptr;
  const Pivot::Step* const step = stage != nullptr ? stage->pool.nearest(start, path) : nullptr;
  if (stage != nullptr) {
    ++stage->counts.walks;
    stage->counts.from_pivots += step != nullptr ? 1 : 0;
  }
  Directory directory =
      step != nullptr
          ? Directory{Held::borrow(engine_, step->directory.inode.ino()), step->directory.rights}
          : PMFUSE_TRY(open_start(start));

  // The second: look up the rest. What lies past ".." or a symlink cannot become a pivot.
  std::string_view rest = without_leading_slashes(path.substr(step != nullptr ? step->end : 0));
  while (true) {
    if (stage != nullptr) {
      stage->heat.count(engine_, start, {path.data(), path.size() - rest.size()},
                        directory.inode.ino());
    }
    if (rest.empty()) break;
    if (!PMFUSE_TRY(descend(directory, take_name(rest)))) stage = nullptr;
  }
  if (!name.empty() && !directory.rights.may_search) return refuse(EACCES);
  return Place{std::move(directory), name, has_trailing_slash};
}

Result<> Walker::follow(Place& place, const Found& link) {
  if (caller_.protected_symlinks != 0 && (place.rights().mode & S_IWOTH) != 0 &&
      place.rights().is_strangers(caller_, link.stat))
    return refuse(EACCES);
  const SplitPath target = split_path(PMFUSE_TRY(enter_link(place.directory, link)));
  PMFUSE_TRY(descend_all(place.directory, target.directories));
  if (!target.name.empty() && !place.rights().may_search) return refuse(EACCES);
  place.name = target.name;
  place.wants_directory |= target.has_trailing_slash;
  return {};
}

Result<Found> Walker::find(At at, int flags) {
  if ((flags & ~(AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH)) != 0) return refuse(EINVAL);
  if (at.path.empty() && (flags & AT_EMPTY_PATH) != 0)
    return Found{Held::borrow(engine_, at.start), PMFUSE_TRY(engine_.get_attributes(at.start))};
  Place place = PMFUSE_TRY(place_of(at));
  while (true) {
    Result<Found> found = look_up(place);
    if (!found || S_ISDIR(found->stat.mode)) return found;
    if (S_ISLNK(found->stat.mode) &&
        (place.wants_directory || (flags & AT_SYMLINK_NOFOLLOW) == 0)) {
      PMFUSE_TRY(follow(place, *found));
    } else if (place.wants_directory) {
      return refuse(ENOTDIR);
    } else {
      return found;
    }
  }
}

Result<Found> Walker::find_to_change(At at, int flags) {
  Result<Found> found = find(at, flags);
  if (found && is_read_only()) return refuse(EROFS);
  return found;
}

Result<> Walker::check_access(const Stat& inode, int wanted) const {
  const bool is_stored = S_ISREG(inode.mode) || S_ISDIR(inode.mode) || S_ISLNK(inode.mode);
  if ((wanted & W_OK) != 0 && is_stored && is_read_only()) return refuse(EROFS);
  return client::check_access(engine_, caller_, inode, wanted);
}

}  // namespace pmfuse::client
