// Adding, removing and moving names. When the directories alone show that the caller may, a call
// goes straight to the engine. Otherwise it looks the names up, to refuse as the kernel would.
#include <climits>
#include <cstdio>
#include <optional>

#include "client/walker.h"

namespace pmfuse::client {
namespace {

// Empty if there is no such name.
Result<std::optional<Found>> look_up_if_there(Walker& walker, const Place& place) {
  Result<Found> found = walker.look_up(place);
  if (found) return *std::move(found);
  if (found.error() == ENOENT) return std::nullopt;
  return refuse(found.error());
}

// `objection` is an error that ranks below those of the name, or 0.
Result<> check_new_name(Walker& walker, const Place& place, bool is_directory, int objection = 0) {
  if (!place.is_plain()) return refuse(EEXIST);
  if (objection == 0 && !place.rights().may_change) objection = EACCES;
  if (walker.is_read_only()) objection = EROFS;
  if (place.wants_directory && !is_directory) objection = ENOENT;
  if (objection == 0) return {};
  return refuse(PMFUSE_TRY(look_up_if_there(walker, place)) ? EEXIST : objection);
}

Result<> let_go(Engine& engine, const Result<Stat>& made) {
  if (!made) return refuse(made.error());
  engine.forget(made->ino);
  return {};
}

// fs.protected_hardlinks: nobody may keep alive a file that they could not have written.
bool may_link_to(const Walker& walker, const Stat& inode) {
  if (walker.caller().protected_hardlinks == 0 || acts_as_owner(walker.caller(), inode))
    return true;
  return S_ISREG(inode.mode) && (inode.mode & S_ISUID) == 0 &&
         (inode.mode & (S_ISGID | S_IXGRP)) != (S_ISGID | S_IXGRP) &&
         walker.check_access(inode, R_OK | W_OK);
}

bool may_remove_anything(const Walker& walker, const Place& place) {
  return place.rights().may_change && !place.rights().is_restricted(walker.caller());
}

Result<> check_removal(const Walker& walker, const Place& place, const Stat& victim) {
  if (!place.rights().may_change) return refuse(EACCES);
  if (place.rights().is_restricted(walker.caller()) && victim.uid != walker.caller().uid)
    return refuse(EPERM);
  return {};
}

bool is_at_or_below(Engine& engine, Ino directory, const Stat& ancestor) {
  if (!S_ISDIR(ancestor.mode)) return false;
  Held at = Held::borrow(engine, directory);
  // The bound is for a loop that damage has made.
  for (int steps = 0; steps < 1 << 16 && at.ino() != ancestor.ino; ++steps) {
    const Result<Stat> parent = engine.lookup(at.ino(), "..");
    if (!parent) return false;
    if (std::exchange(at, Held::adopt(engine, parent->ino)).ino() == parent->ino) return false;
  }
  return at.ino() == ancestor.ino;
}

// `target` is null if the new name is free.
Result<> check_rename_rights(const Walker& walker, const Place& from, const Stat& source,
                             const Place& to, const Stat* target, bool exchange) {
  PMFUSE_TRY(check_removal(walker, from, source));
  if (!to.rights().may_change) return refuse(EACCES);
  if (target != nullptr) {
    PMFUSE_TRY(check_removal(walker, to, *target));
    if (!exchange && S_ISDIR(source.mode) != S_ISDIR(target->mode))
      return refuse(S_ISDIR(source.mode) ? ENOTDIR : EISDIR);
  }
  if (from.parent() == to.parent()) return {};
  // A directory that moves has its ".." rewritten.
  if (S_ISDIR(source.mode)) PMFUSE_TRY(walker.check_access(source, W_OK));
  if (exchange && target != nullptr && S_ISDIR(target->mode))
    PMFUSE_TRY(walker.check_access(*target, W_OK));
  return {};
}

Result<> check_rename(Walker& walker, const Place& from, const Place& to, unsigned flags) {
  const bool exchange = (flags & RENAME_EXCHANGE) != 0;
  const Found source = PMFUSE_TRY(walker.look_up(from));
  const std::optional<Found> found = PMFUSE_TRY(look_up_if_there(walker, to));
  const Stat* const target = found ? &found->stat : nullptr;
  if (target != nullptr && (flags & RENAME_NOREPLACE) != 0) return refuse(EEXIST);
  if (target == nullptr && exchange) return refuse(ENOENT);

  const Stat& meant_by_new_name = exchange ? *target : source.stat;
  const bool is_misnamed = (from.wants_directory && !S_ISDIR(source.stat.mode)) ||
                           (to.wants_directory && !S_ISDIR(meant_by_new_name.mode));
  if (is_misnamed) return refuse(ENOTDIR);
  if (target != nullptr && target->ino == source.stat.ino) return {};
  Result<> verdict = check_rename_rights(walker, from, source.stat, to, target, exchange);
  if (verdict) return {};
  // A move into itself is the graver fault.
  if (is_at_or_below(walker.engine(), to.parent(), source.stat)) return refuse(EINVAL);
  if (target != nullptr && is_at_or_below(walker.engine(), from.parent(), *target))
    return refuse(exchange ? EINVAL : ENOTEMPTY);
  return verdict;
}

}  // namespace

Result<> FileSystem::mkdir(At at, mode_t mode) {
  Walker walker(*this);
  const Place place = PMFUSE_TRY(walker.place_of(at));
  PMFUSE_TRY(check_new_name(walker, place, true));
  mode = S_IFDIR | (mode & (ACCESSPERMS | S_ISVTX));
  return let_go(engine_, engine_.create(place.parent(), place.name, mode, walker.creator()));
}

Result<> FileSystem::mknod(At at, mode_t mode, dev_t device) {
  mode &= S_IFMT | ALLPERMS;
  if ((mode & S_IFMT) == 0) mode |= S_IFREG;
  const bool is_device = S_ISCHR(mode) || S_ISBLK(mode);
  if (device > UINT32_MAX) return refuse(EINVAL);
  if (!is_device && !S_ISREG(mode) && !S_ISFIFO(mode) && !S_ISSOCK(mode))
    return refuse(S_ISDIR(mode) ? EPERM : EINVAL);

  Walker walker(*this);
  const Place place = PMFUSE_TRY(walker.place_of(at));
  const bool is_whiteout = S_ISCHR(mode) && device == 0;
  const bool lacks_privilege = is_device && !is_whiteout && !walker.caller().can(CAP_MKNOD);
  PMFUSE_TRY(check_new_name(walker, place, false,
                            lacks_privilege && place.rights().may_change ? EPERM : 0));
  mode = place.rights().mode_for_new_file(walker.caller(), mode);
  return let_go(engine_, engine_.create(place.parent(), place.name, mode, walker.creator(),
                                        static_cast<std::uint32_t>(device)));
}

Result<> FileSystem::symlink(std::string_view target, At at) {
  if (target.empty()) return refuse(ENOENT);
  if (target.size() >= PATH_MAX) return refuse(ENAMETOOLONG);
  Walker walker(*this);
  const Place place = PMFUSE_TRY(walker.place_of(at));
  PMFUSE_TRY(check_new_name(walker, place, false));
  return let_go(engine_, engine_.symlink(place.parent(), place.name, target, walker.creator()));
}

Result<> FileSystem::link(At from, At to, int flags) {
  if ((flags & ~(AT_SYMLINK_FOLLOW | AT_EMPTY_PATH)) != 0) return refuse(EINVAL);
  Walker walker(*this);
  const int follow = (flags & AT_SYMLINK_FOLLOW) != 0 ? 0 : AT_SYMLINK_NOFOLLOW;
  const Found source = PMFUSE_TRY(walker.find(from, (flags & AT_EMPTY_PATH) | follow));
  const Place place = PMFUSE_TRY(walker.place_of(to));
  PMFUSE_TRY(check_new_name(walker, place, false, may_link_to(walker, source.stat) ? 0 : EPERM));
  return let_go(engine_, engine_.link(source.stat.ino, place.parent(), place.name));
}

Result<> FileSystem::unlink(At at) {
  Walker walker(*this);
  const Place place = PMFUSE_TRY(walker.place_of(at));
  if (!place.is_plain()) return refuse(EISDIR);
  if (walker.is_read_only()) return refuse(EROFS);
  if (place.wants_directory || !may_remove_anything(walker, place)) {
    const Found victim = PMFUSE_TRY(walker.look_up(place));
    if (place.wants_directory) return refuse(S_ISDIR(victim.stat.mode) ? EISDIR : ENOTDIR);
    PMFUSE_TRY(check_removal(walker, place, victim.stat));
  }
  return engine_.unlink(place.parent(), place.name);
}

Result<> FileSystem::rmdir(At at) {
  Walker walker(*this);
  const Place place = PMFUSE_TRY(walker.place_of(at));
  if (place.name.empty()) return refuse(settings_.is_subtree ? kLeavesTheTree : EBUSY);
  if (!place.is_plain()) return refuse(place.name == "." ? EINVAL : ENOTEMPTY);
  if (walker.is_read_only()) return refuse(EROFS);
  if (!may_remove_anything(walker, place)) {
    const Found victim = PMFUSE_TRY(walker.look_up(place));
    PMFUSE_TRY(check_removal(walker, place, victim.stat));
  }
  return engine_.rmdir(place.parent(), place.name);
}

Result<> FileSystem::rename(At from_path, At to_path, unsigned flags) {
  if (flags != RENAME_EXCHANGE && (flags & ~(RENAME_NOREPLACE | RENAME_WHITEOUT)) != 0)
    return refuse(EINVAL);
  Walker walker(*this);
  const Place from = PMFUSE_TRY(walker.place_of(from_path));
  const Place to = PMFUSE_TRY(walker.place_of(to_path));
  if (settings_.is_subtree && (from.name.empty() || to.name.empty())) return refuse(kLeavesTheTree);
  if (!from.is_plain()) return refuse(EBUSY);
  if (!to.is_plain()) return refuse((flags & RENAME_NOREPLACE) != 0 ? EEXIST : EBUSY);
  if (walker.is_read_only()) return refuse(EROFS);

  const bool is_simple = may_remove_anything(walker, from) && may_remove_anything(walker, to) &&
                         !from.wants_directory && !to.wants_directory &&
                         to.name.size() <= NAME_MAX &&
                         (from.parent() == to.parent() || walker.caller().can(CAP_DAC_OVERRIDE));
  if (!is_simple) PMFUSE_TRY(check_rename(walker, from, to, flags));
  return engine_.rename(from.parent(), from.name, to.parent(), to.name, flags, walker.creator());
}

}  // namespace pmfuse::client
