// Vfs's calls that add, remove and move names. When the directories' permissions alone allow a
// call, it goes straight to the engine. Otherwise the names are looked up first, so that the call
// fails with the error that the kernel would choose.
#include <climits>
#include <cstdio>
#include <optional>

#include "core/coordination.h"
#include "direct/vfs/path_walker.h"

namespace pmfuse::client {
namespace {

// Empty if there is no such name.
Result<std::optional<FoundInode>> look_up_if_there(PathWalker& walker, const LastComponent& last) {
  Result<FoundInode> found = walker.look_up(last);
  if (found) return *std::move(found);
  if (found.error() == ENOENT) return std::nullopt;
  return refuse(found.error());
}

// `other_error` is 0, or an error that the caller has found. Errors about the name take precedence
// over it.
Result<> check_new_name(PathWalker& walker, const LastComponent& last, bool is_directory,
                        int other_error = 0) {
  if (!last.is_plain()) return refuse(EEXIST);
  if (other_error == 0 && !last.rights().may_change) other_error = EACCES;
  if (walker.is_read_only()) other_error = EROFS;
  if (last.wants_directory && !is_directory) other_error = ENOENT;
  if (other_error == 0 && walker.may_change_entries(last.parent())) return {};
  if (PMFUSE_TRY(look_up_if_there(walker, last))) return refuse(EEXIST);
  return other_error == 0 ? walker.claim_entries(last.parent()) : refuse(other_error);
}

// A directory is not asked for in vain: for a name that is missing, or that is the kernel's anyway.
Result<> claim_removal(PathWalker& walker, const LastComponent& last) {
  if (walker.may_change_entries(last.parent())) return {};
  return walker.claim_attributes(PMFUSE_TRY(walker.look_up(last)));
}

Result<> drop_reference(Engine& engine, const Result<Stat>& made) {
  if (!made) return refuse(made.error());
  engine.forget(made->ino);
  return {};
}

// fs.protected_hardlinks: a user may not link to a file that the user could not write.
bool may_link_to(const PathWalker& walker, const Stat& inode) {
  if (walker.caller().protected_hardlinks == 0 || acts_as_owner(walker.caller(), inode))
    return true;
  return S_ISREG(inode.mode) && (inode.mode & S_ISUID) == 0 &&
         (inode.mode & (S_ISGID | S_IXGRP)) != (S_ISGID | S_IXGRP) &&
         walker.check_access(inode, R_OK | W_OK);
}

bool may_remove_anything(const PathWalker& walker, const LastComponent& last) {
  return last.rights().may_change && !last.rights().is_restricted(walker.caller());
}

Result<> check_removal(const PathWalker& walker, const LastComponent& last, const Stat& victim) {
  if (!last.rights().may_change) return refuse(EACCES);
  if (last.rights().is_restricted(walker.caller()) && victim.uid != walker.caller().uid)
    return refuse(EPERM);
  return {};
}

bool is_at_or_below(Engine& engine, Ino directory, const Stat& ancestor) {
  if (!S_ISDIR(ancestor.mode)) return false;
  InodeRef at = InodeRef::borrow(engine, directory);
  // The bound ends the walk if damage has made a cycle of directories.
  for (int steps = 0; steps < 1 << 16 && at.ino() != ancestor.ino; ++steps) {
    const Result<Stat> parent = engine.lookup(at.ino(), "..");
    if (!parent) return false;
    if (std::exchange(at, InodeRef::adopt(engine, parent->ino)).ino() == parent->ino) return false;
  }
  return at.ino() == ancestor.ino;
}

// `target` is null if the new name is free.
Result<> check_rename_rights(const PathWalker& walker, const LastComponent& from,
                             const Stat& source, const LastComponent& to, const Stat* target,
                             bool exchange) {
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

Result<> check_rename(PathWalker& walker, const LastComponent& from, const LastComponent& to,
                      unsigned flags) {
  const bool exchange = (flags & RENAME_EXCHANGE) != 0;
  const FoundInode source = PMFUSE_TRY(walker.look_up(from));
  const std::optional<FoundInode> found = PMFUSE_TRY(look_up_if_there(walker, to));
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
  // The kernel reports a move of a directory into itself before it reports a lack of permission.
  if (is_at_or_below(walker.engine(), to.parent(), source.stat)) return refuse(EINVAL);
  if (target != nullptr && is_at_or_below(walker.engine(), from.parent(), *target))
    return refuse(exchange ? EINVAL : ENOTEMPTY);
  return verdict;
}

}  // namespace

Result<> Vfs::mkdir(At at, mode_t mode) {
  PathWalker walker(*this);
  const LastComponent last = PMFUSE_TRY(walker.walk_to_parent(at));
  PMFUSE_TRY(check_new_name(walker, last, true));
  mode = S_IFDIR | (mode & (ACCESSPERMS | S_ISVTX));
  return drop_reference(engine_, engine_.create(last.parent(), last.name, mode, walker.creator()));
}

Result<> Vfs::mknod(At at, mode_t mode, dev_t device) {
  mode &= S_IFMT | ALLPERMS;
  if ((mode & S_IFMT) == 0) mode |= S_IFREG;
  const bool is_device = S_ISCHR(mode) || S_ISBLK(mode);
  if (device > UINT32_MAX) return refuse(EINVAL);
  if (!is_device && !S_ISREG(mode) && !S_ISFIFO(mode) && !S_ISSOCK(mode))
    return refuse(S_ISDIR(mode) ? EPERM : EINVAL);

  PathWalker walker(*this);
  const LastComponent last = PMFUSE_TRY(walker.walk_to_parent(at));
  const bool is_whiteout = S_ISCHR(mode) && device == 0;
  const bool lacks_privilege = is_device && !is_whiteout && !walker.caller().can(CAP_MKNOD);
  PMFUSE_TRY(
      check_new_name(walker, last, false, lacks_privilege && last.rights().may_change ? EPERM : 0));
  mode = last.rights().mode_for_new_file(walker.caller(), mode);
  return drop_reference(engine_, engine_.create(last.parent(), last.name, mode, walker.creator(),
                                                static_cast<std::uint32_t>(device)));
}

Result<> Vfs::symlink(std::string_view target, At at) {
  if (target.empty()) return refuse(ENOENT);
  if (target.size() >= PATH_MAX) return refuse(ENAMETOOLONG);
  PathWalker walker(*this);
  const LastComponent last = PMFUSE_TRY(walker.walk_to_parent(at));
  PMFUSE_TRY(check_new_name(walker, last, false));
  return drop_reference(engine_,
                        engine_.symlink(last.parent(), last.name, target, walker.creator()));
}

Result<> Vfs::link(At from, At to, int flags) {
  if ((flags & ~(AT_SYMLINK_FOLLOW | AT_EMPTY_PATH)) != 0) return refuse(EINVAL);
  PathWalker walker(*this);
  const int follow = (flags & AT_SYMLINK_FOLLOW) != 0 ? 0 : AT_SYMLINK_NOFOLLOW;
  const FoundInode source = PMFUSE_TRY(walker.find(from, (flags & AT_EMPTY_PATH) | follow));
  const LastComponent last = PMFUSE_TRY(walker.walk_to_parent(to));
  const Result<> allowed =
      check_new_name(walker, last, false, may_link_to(walker, source.stat) ? 0 : EPERM);
  // The engine refuses such a directory too, but only after it has checked that the file may have
  // another name, which the kernel cannot always know.
  if (!allowed && allowed.error() != kCachedElsewhere) return allowed;
  return drop_reference(engine_, engine_.link(source.stat.ino, last.parent(), last.name));
}

Result<> Vfs::unlink(At at) {
  PathWalker walker(*this);
  const LastComponent last = PMFUSE_TRY(walker.walk_to_parent(at));
  if (!last.is_plain()) return refuse(EISDIR);
  if (walker.is_read_only()) return refuse(EROFS);
  if (last.wants_directory || !may_remove_anything(walker, last)) {
    const FoundInode victim = PMFUSE_TRY(walker.look_up(last));
    if (last.wants_directory) return refuse(S_ISDIR(victim.stat.mode) ? EISDIR : ENOTDIR);
    PMFUSE_TRY(check_removal(walker, last, victim.stat));
  }
  PMFUSE_TRY(claim_removal(walker, last));
  return engine_.unlink(last.parent(), last.name);
}

Result<> Vfs::rmdir(At at) {
  PathWalker walker(*this);
  const LastComponent last = PMFUSE_TRY(walker.walk_to_parent(at));
  if (last.name.empty()) return refuse(settings_.is_subtree ? kLeavesTheTree : EBUSY);
  if (!last.is_plain()) return refuse(last.name == "." ? EINVAL : ENOTEMPTY);
  if (walker.is_read_only()) return refuse(EROFS);
  if (!may_remove_anything(walker, last)) {
    const FoundInode victim = PMFUSE_TRY(walker.look_up(last));
    PMFUSE_TRY(check_removal(walker, last, victim.stat));
  }
  PMFUSE_TRY(claim_removal(walker, last));
  return engine_.rmdir(last.parent(), last.name);
}

Result<> Vfs::rename(At from_path, At to_path, unsigned flags) {
  if (flags != RENAME_EXCHANGE && (flags & ~(RENAME_NOREPLACE | RENAME_WHITEOUT)) != 0)
    return refuse(EINVAL);
  PathWalker walker(*this);
  const LastComponent from = PMFUSE_TRY(walker.walk_to_parent(from_path));
  const LastComponent to = PMFUSE_TRY(walker.walk_to_parent(to_path));
  if (settings_.is_subtree && (from.name.empty() || to.name.empty())) return refuse(kLeavesTheTree);
  if (!from.is_plain()) return refuse(EBUSY);
  if (!to.is_plain()) return refuse((flags & RENAME_NOREPLACE) != 0 ? EEXIST : EBUSY);
  if (walker.is_read_only()) return refuse(EROFS);

  const bool is_simple = may_remove_anything(walker, from) && may_remove_anything(walker, to) &&
                         !from.wants_directory && !to.wants_directory &&
                         to.name.size() <= NAME_MAX &&
                         (from.parent() == to.parent() || walker.caller().can(CAP_DAC_OVERRIDE));
  if (!is_simple) PMFUSE_TRY(check_rename(walker, from, to, flags));
  PMFUSE_TRY(claim_removal(walker, from));
  PMFUSE_TRY(walker.claim_entries(to.parent()));
  return engine_.rename(from.parent(), from.name, to.parent(), to.name, flags, walker.creator());
}

}  // namespace pmfuse::client
