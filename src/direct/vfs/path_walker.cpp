// The path walk: pivots first, then one name at a time, with symlinks and permission checks.

#include "direct/vfs/path_walker.h"

#include <climits>

#include "core/coordination.h"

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

PathWalker::PathWalker(Vfs& vfs, const Credentials& caller)
    : engine_(vfs.engine_), settings_(vfs.settings_), caller_(caller) {}

PathWalker::PathWalker(Vfs& vfs) : PathWalker(vfs, Credentials::current()) {
  if (settings_.uses_pivots) lease_ = vfs.stages_->take(engine_);
  if (lease_) lease_->stage->prepare(caller_);
}

Result<Directory> PathWalker::open_start(Ino start) {
  const Stat stat = PMFUSE_TRY(engine_.get_attributes(start));
  return Directory{InodeRef::borrow(engine_, start), PMFUSE_TRY(rights_to(engine_, caller_, stat))};
}

Result<FoundInode> PathWalker::look_up(const Directory& directory, std::string_view name) {
  const Ino parent = directory.inode.ino();
  const bool goes_up = name == "..";
  if (goes_up && parent == settings_.root) {
    if (settings_.is_subtree) return refuse(kLeavesTheTree);
    name = ".";
  }
  const Result<Stat> stat = engine_.lookup(parent, name);
  if (stat) {
    FoundInode found{InodeRef::adopt(engine_, stat->ino), *stat,
                     goes_up || name == "." ? Ino{} : parent};
    // The kernel holds every mount point. Only at a coffer's root does ".." lead nowhere.
    const bool leaves =
        kernel() != nullptr && (stat->is_mount_point || (goes_up && stat->ino == parent) ||
                                (kernel()->holds(stat->ino) && kernel()->meets_mount_point(name)));
    if (leaves) return refuse(kLeavesTheTree);
    return found;
  }
  // A removed directory has no ".." in the engine. The kernel still remembers its parent, so on a
  // mount the kernel gets the call.
  const bool is_lost = goes_up && stat.error() == ENOENT && settings_.is_subtree;
  return refuse(is_lost ? kLeavesTheTree : stat.error());
}

Result<FoundInode> PathWalker::look_up(const LastComponent& last) {
  return look_up(last.directory, last.name.empty() ? "." : last.name);
}

// Returns the symlink's target, and moves `directory` to the root if the target is absolute.
Result<std::string_view> PathWalker::enter_link(Directory& directory, const FoundInode& link) {
  if (++links_followed_ > kLinksFollowedMax || (mount_flags() & kNoSymlinkFollow) != 0)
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

Result<bool> PathWalker::descend(Directory& directory, std::string_view name) {
  if (!directory.rights.may_search) return refuse(EACCES);
  if (name == ".") return true;
  if (lease_) ++lease_->stage->counts.lookups;
  Result<FoundInode> found = look_up(directory, name);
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

Result<> PathWalker::descend_all(Directory& directory, std::string_view path) {
  while (!path.empty()) PMFUSE_TRY(descend(directory, take_name(path)));
  return {};
}

Result<LastComponent> PathWalker::walk_to_parent(At at) {
  if (at.path.empty()) return refuse(ENOENT);
  if (at.path.size() >= PATH_MAX) return refuse(ENAMETOOLONG);
  links_followed_ = 0;
  const Ino start = at.path.starts_with('/') ? settings_.root : at.start;
  const auto [path, name, has_trailing_slash] = split_path(at.path);

  // The first stage: skip as much of the path as a pivot knows.
  Stage* stage = lease_ ? lease_->stage.get() : nullptr;
  const Pivot::Component* const component =
      stage != nullptr ? stage->pool.nearest(start, path) : nullptr;
  if (stage != nullptr) {
    ++stage->counts.walks;
    stage->counts.from_pivots += component != nullptr ? 1 : 0;
  }
  if (component != nullptr && component->end != 0 && kernel() != nullptr &&
      kernel()->holds(component->first_below_start) &&
      kernel()->meets_mount_point(path.substr(0, component->end))) {
    return refuse(kLeavesTheTree);
  }
  Directory directory = component != nullptr
                            ? Directory{InodeRef::borrow(engine_, component->directory.inode.ino()),
                                        component->directory.rights}
                            : PMFUSE_TRY(open_start(start));

  // The second stage: look up the rest. A directory past ".." or a symlink cannot become a pivot,
  // so heat is not counted from there on.
  std::string_view rest =
      without_leading_slashes(path.substr(component != nullptr ? component->end : 0));
  while (true) {
    if (stage != nullptr) {
      stage->heat.count(engine_, start, {path.data(), path.size() - rest.size()},
                        directory.inode.ino());
    }
    if (rest.empty()) break;
    if (!PMFUSE_TRY(descend(directory, take_name(rest)))) stage = nullptr;
  }
  if (!name.empty() && !directory.rights.may_search) return refuse(EACCES);
  return LastComponent{std::move(directory), name, has_trailing_slash};
}

Result<> PathWalker::follow(LastComponent& last, const FoundInode& link) {
  if (caller_.protected_symlinks != 0 && (last.rights().mode & S_IWOTH) != 0 &&
      last.rights().is_strangers(caller_, link.stat))
    return refuse(EACCES);
  const SplitPath target = split_path(PMFUSE_TRY(enter_link(last.directory, link)));
  PMFUSE_TRY(descend_all(last.directory, target.directories));
  if (!target.name.empty() && !last.rights().may_search) return refuse(EACCES);
  last.name = target.name;
  last.wants_directory |= target.has_trailing_slash;
  return {};
}

Result<FoundInode> PathWalker::find(At at, int flags) {
  if ((flags & ~(AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH)) != 0) return refuse(EINVAL);
  if (at.path.empty() && (flags & AT_EMPTY_PATH) != 0)
    return FoundInode{InodeRef::borrow(engine_, at.start),
                      PMFUSE_TRY(engine_.get_attributes(at.start)), at.directory};
  LastComponent last = PMFUSE_TRY(walk_to_parent(at));
  while (true) {
    Result<FoundInode> found = look_up(last);
    if (!found || S_ISDIR(found->stat.mode)) return found;
    if (S_ISLNK(found->stat.mode) && (last.wants_directory || (flags & AT_SYMLINK_NOFOLLOW) == 0)) {
      PMFUSE_TRY(follow(last, *found));
    } else if (last.wants_directory) {
      return refuse(ENOTDIR);
    } else {
      return found;
    }
  }
}

Result<FoundInode> PathWalker::find_to_change(At at, int flags) {
  Result<FoundInode> found = find(at, flags);
  if (!found) return found;
  if (is_read_only()) return refuse(EROFS);
  PMFUSE_TRY(claim_attributes(*found));
  return found;
}

Result<> PathWalker::claim_entries(Ino directory) const {
  if (kernel() == nullptr || kernel()->claim(directory)) return {};
  return refuse(kCachedElsewhere);
}

Result<> PathWalker::claim_attributes(const FoundInode& found) const {
  if (kernel() == nullptr) return {};
  if (found.directory == 0 || kernel()->holds(found.stat.ino)) return refuse(kCachedElsewhere);
  const bool was_open = !found.inode.is_own();
  if (was_open && !kernel()->claim_new_directory(found.stat.ino, found.directory))
    return refuse(kCachedElsewhere);
  return claim_entries(found.directory);
}

Result<> PathWalker::check_access(const Stat& inode, int wanted) const {
  const bool is_stored = S_ISREG(inode.mode) || S_ISDIR(inode.mode) || S_ISLNK(inode.mode);
  if ((wanted & W_OK) != 0 && is_stored && is_read_only()) return refuse(EROFS);
  return client::check_access(engine_, caller_, inode, wanted);
}

}  // namespace pmfuse::client
