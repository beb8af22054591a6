// Vfs::open, which follows open(2): existing files, O_CREAT and O_TMPFILE.
#include "core/coordination.h"
#include "core/fs/flags.h"
#include "direct/vfs/path_walker.h"

namespace pmfuse::client {
namespace {

constexpr int kUnnamedBit = O_TMPFILE & ~O_DIRECTORY;

Result<> check_open_flags(int flags) {
  if ((flags & O_CREAT) != 0 && (flags & O_DIRECTORY) != 0) return refuse(EINVAL);
  if ((flags & kUnnamedBit) != 0 && ((flags & O_DIRECTORY) == 0 || (flags & O_ACCMODE) == O_RDONLY))
    return refuse(EINVAL);
  return {};
}

Result<std::unique_ptr<OpenFile>> open_new(const PathWalker& walker, Ino directory,
                                           const Result<Stat>& made, int flags) {
  if (!made) return refuse(made.error());
  auto file = std::make_unique<OpenFile>(InodeRef::adopt(walker.engine(), made->ino), S_IFREG,
                                         flags, walker.kernel(), directory);
  file->was_created = true;
  return file;
}

std::unique_ptr<OpenFile> open_as_found(const PathWalker& walker, FoundInode& found, int flags) {
  return std::make_unique<OpenFile>(std::move(found.inode), found.stat.mode & S_IFMT, flags,
                                    walker.kernel(), found.directory);
}

// A file that the kernel holds may be watched, or be a running program.
Result<> claim_for_writing(const PathWalker& walker, const FoundInode& found, int flags) {
  const bool is_leased = walker.kernel() != nullptr && walker.kernel()->holds(found.stat.ino) &&
                         walker.kernel()->may_change_content(found.stat.ino);
  return is_leased && (flags & O_TRUNC) == 0 ? Result<>() : walker.claim_attributes(found);
}

Result<std::unique_ptr<OpenFile>> open_existing(PathWalker& walker, FoundInode& found, int flags) {
  const Stat& stat = found.stat;
  if ((flags & O_DIRECTORY) != 0 && !S_ISDIR(stat.mode)) return refuse(ENOTDIR);
  if ((flags & O_PATH) == 0) {
    const int wanted = ((flags & O_ACCMODE) != O_WRONLY ? R_OK : 0) |
                       ((flags & (O_ACCMODE | O_TRUNC)) != O_RDONLY ? W_OK : 0);
    if (S_ISLNK(stat.mode)) return refuse(ELOOP);
    if (S_ISDIR(stat.mode) && (wanted & W_OK) != 0) return refuse(EISDIR);
    PMFUSE_TRY(walker.check_access(stat, wanted));
    PMFUSE_TRY(check_may_open(stat.flags, flags));
    if ((flags & O_NOATIME) != 0 && !acts_as_owner(walker.caller(), stat)) return refuse(EPERM);
    if (!S_ISREG(stat.mode) && !S_ISDIR(stat.mode))
      return refuse(S_ISSOCK(stat.mode) ? ENXIO : kSpecialFile);
    if ((wanted & W_OK) != 0) PMFUSE_TRY(claim_for_writing(walker, found, flags));
    if ((flags & O_TRUNC) != 0) {
      PMFUSE_TRY(walker.engine().set_attributes(
          stat.ino,
          {.size_bytes = 0, .clear_mode_bits = bits_lost_by_write(walker.caller(), stat)}));
    }
  }
  return open_as_found(walker, found, flags);
}

Result<std::unique_ptr<OpenFile>> open_unnamed(PathWalker& walker, const Stat& directory, int flags,
                                               mode_t mode) {
  const Rights rights = PMFUSE_TRY(rights_to(walker.engine(), walker.caller(), directory));
  PMFUSE_TRY(walker.check_access(directory, W_OK | X_OK));
  mode = rights.mode_for_new_file(walker.caller(), mode);
  const bool is_linkable = (flags & O_EXCL) == 0;
  return open_new(
      walker, directory.ino,
      walker.engine().create_unnamed(directory.ino, mode, walker.creator(), is_linkable), flags);
}

// fs.protected_regular: O_CREAT in a sticky directory such as /tmp must not open a file that
// another user has put there.
bool is_protected_from_create(const Credentials& caller, const Rights& directory,
                              const Stat& inode) {
  if (!directory.is_strangers(caller, inode) || S_ISFIFO(inode.mode)) return false;
  const int level = S_ISREG(inode.mode) ? caller.protected_regular : 1;
  return (level >= 1 && (directory.mode & S_IWOTH) != 0) ||
         (level >= 2 && (directory.mode & S_IWGRP) != 0);
}

Result<std::unique_ptr<OpenFile>> open_or_create(PathWalker& walker, At at, int flags,
                                                 mode_t mode) {
  LastComponent last = PMFUSE_TRY(walker.walk_to_parent(at));
  while (true) {
    if (last.is_plain() && last.wants_directory) return refuse(EISDIR);
    // Try to create before looking the name up, which saves a lookup when the file is new.
    int refusal = walker.is_read_only() ? EROFS : EACCES;
    const bool may_create = last.is_plain() && last.rights().may_change && !walker.is_read_only();
    const bool needs_claim = may_create && !walker.may_change_entries(last.parent());
    if (may_create && !needs_claim) {
      const Result<Stat> made = walker.engine().create(
          last.parent(), last.name,
          S_IFREG | last.rights().mode_for_new_file(walker.caller(), mode), walker.creator());
      if (made || (made.error() == EEXIST && (flags & O_EXCL) != 0))
        return open_new(walker, last.parent(), made, flags);
      refusal = made.error();
    }

    Result<FoundInode> found = walker.look_up(last);
    if (!found && found.error() == ENOENT && needs_claim) {
      PMFUSE_TRY(walker.claim_entries(last.parent()));
      continue;
    }
    // The create found the name, and another caller removed it before the lookup, so try again.
    if (!found && found.error() == ENOENT && refusal == EEXIST) continue;
    if (!found) return refuse(found.error() == ENOENT ? refusal : found.error());
    if ((flags & O_EXCL) != 0) return refuse(EEXIST);
    if (S_ISDIR(found->stat.mode)) return refuse(EISDIR);
    if (!S_ISLNK(found->stat.mode) || (flags & O_NOFOLLOW) != 0) {
      if (is_protected_from_create(walker.caller(), last.rights(), found->stat))
        return refuse(EACCES);
      return open_existing(walker, *found, flags);
    }
    PMFUSE_TRY(walker.follow(last, *found));
  }
}

}  // namespace

Result<std::unique_ptr<OpenFile>> Vfs::open(At at, int flags, mode_t mode) {
  if ((flags & O_PATH) != 0) flags &= O_PATH | O_DIRECTORY | O_NOFOLLOW;
  PMFUSE_TRY(check_open_flags(flags));
  mode &= ALLPERMS;
  PathWalker walker(*this);
  if ((flags & O_CREAT) != 0) return open_or_create(walker, at, flags, mode);
  Result<FoundInode> found = walker.find(at, (flags & O_NOFOLLOW) != 0 ? AT_SYMLINK_NOFOLLOW : 0);
  if (!found) return refuse(found.error());
  if ((flags & kUnnamedBit) != 0) return open_unnamed(walker, found->stat, flags, mode);
  return open_existing(walker, *found, flags);
}

Result<std::unique_ptr<OpenFile>> Vfs::open_again(At at, Ino ino, int flags) {
  PathWalker walker(*this);
  FoundInode found = PMFUSE_TRY(walker.find(at, AT_EMPTY_PATH));
  if (found.stat.ino != ino) return refuse(ESTALE);
  if (!found.inode.is_own())
    found.inode = InodeRef::adopt(engine_, PMFUSE_TRY(engine_.hold(ino)).ino);
  return open_as_found(walker, found, flags);
}

}  // namespace pmfuse::client
