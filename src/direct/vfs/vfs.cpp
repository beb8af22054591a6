// Vfs's construction, and its calls that read or change attributes.
#include "direct/vfs/vfs.h"

#include <climits>

#include "core/fs/posix_stat.h"
#include "direct/vfs/path_walker.h"

namespace pmfuse::client {
namespace {

Result<> set_attributes(Engine& engine, const FoundInode& found, const AttributeChange& change) {
  PMFUSE_TRY(engine.set_attributes(found.stat.ino, change));
  return {};
}

Result<std::optional<Time>> time_to_set(const timespec& time) {
  if (time.tv_nsec == UTIME_OMIT) return std::nullopt;
  if (time.tv_nsec == UTIME_NOW) return kNow;
  if (time.tv_nsec < 0 || time.tv_nsec >= 1'000'000'000) return refuse(EINVAL);
  return Time{time.tv_sec, static_cast<std::uint32_t>(time.tv_nsec)};
}

}  // namespace

Vfs::Vfs(Engine& engine, const Settings& settings)
    : engine_(engine), settings_(settings), stages_(std::make_unique<StageSet>()) {}

Vfs::~Vfs() = default;

void Vfs::abandon() { stages_->abandon(); }

WalkCounts Vfs::walk_counts() const { return stages_->counts(); }

Result<Stat> Vfs::stat(At at, int flags) {
  PathWalker walker(*this);
  const Result<FoundInode> found = walker.find(at, flags & ~(AT_NO_AUTOMOUNT | AT_STATX_SYNC_TYPE));
  if (!found) return refuse(found.error());
  return found->stat;
}

struct stat Vfs::to_stat(const Stat& stat) const {
  return posix_stat_of(stat, settings_.device);
}

Result<> Vfs::access(At at, int wanted, int flags) {
  if ((wanted & ~(R_OK | W_OK | X_OK)) != 0) return refuse(EINVAL);
  const auto check = [&](PathWalker&& walker) -> Result<> {
    const FoundInode found = PMFUSE_TRY(walker.find(at, flags & ~AT_EACCESS));
    if ((wanted & X_OK) != 0 && S_ISREG(found.stat.mode) && (walker.mount_flags() & ST_NOEXEC) != 0)
      return refuse(EACCES);
    return walker.check_access(found.stat, wanted);
  };
  const Credentials& own = Credentials::current();
  const bool is_real = own.uid == own.real_uid && own.gid == own.real_gid &&
                       own.capabilities == own.real_capabilities;
  if (is_real || (flags & AT_EACCESS) != 0) return check(PathWalker(*this));
  return check(PathWalker(*this, own.real()));
}

Result<std::string> Vfs::read_link(At at) {
  PathWalker walker(*this);
  const FoundInode found = PMFUSE_TRY(walker.find(at, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH));
  if (!S_ISLNK(found.stat.mode)) return refuse(at.path.empty() ? ENOENT : EINVAL);
  return engine_.read_link(found.stat.ino);
}

Result<> Vfs::chmod(At at, mode_t mode, int flags) {
  PathWalker walker(*this);
  const FoundInode found = PMFUSE_TRY(walker.find_to_change(at, flags));
  if (S_ISLNK(found.stat.mode)) return refuse(EOPNOTSUPP);
  if (!acts_as_owner(walker.caller(), found.stat)) return refuse(EPERM);
  if (!speaks_for_group(walker.caller(), found.stat.gid)) mode &= ~S_ISGID;
  return set_attributes(engine_, found, {.mode = mode & ALLPERMS});
}

Result<> Vfs::chown(At at, uid_t uid, gid_t gid, int flags) {
  PathWalker walker(*this);
  const FoundInode found = PMFUSE_TRY(walker.find_to_change(at, flags));
  const Credentials& caller = walker.caller();
  const Stat& stat = found.stat;
  AttributeChange change{.clear_mode_bits = bits_lost_by_chown(caller, stat)};
  if (uid != static_cast<uid_t>(-1)) change.uid = uid;
  if (gid != static_cast<gid_t>(-1)) change.gid = gid;

  if (!caller.can(CAP_CHOWN)) {
    const bool is_owner = caller.uid == stat.uid;
    if (change.uid && (!is_owner || uid != stat.uid)) return refuse(EPERM);
    if (change.gid && (!is_owner || (gid != stat.gid && !caller.is_in_group(gid))))
      return refuse(EPERM);
  }
  // Clearing a set-id bit counts as a chmod, so the rules of chmod apply too.
  if (change.clear_mode_bits != 0) {
    if (!acts_as_owner(caller, stat)) return refuse(EPERM);
    if (!speaks_for_group(caller, change.gid.value_or(stat.gid))) change.clear_mode_bits |= S_ISGID;
  }
  return set_attributes(engine_, found, change);
}

Result<> Vfs::set_times(At at, const timespec* times, int flags) {
  if (times != nullptr && times[0].tv_nsec == UTIME_OMIT && times[1].tv_nsec == UTIME_OMIT)
    return {};
  PathWalker walker(*this);
  const FoundInode found = PMFUSE_TRY(walker.find(at, flags));
  AttributeChange change{.access_time = kNow, .modify_time = kNow};
  if (times != nullptr) {
    change.access_time = PMFUSE_TRY(time_to_set(times[0]));
    change.modify_time = PMFUSE_TRY(time_to_set(times[1]));
  }
  if (walker.is_read_only()) return refuse(EROFS);
  PMFUSE_TRY(walker.claim_attributes(found));
  if (!acts_as_owner(walker.caller(), found.stat)) {
    // Whoever can write the file may touch it, but not choose its times.
    if (change.access_time != kNow || change.modify_time != kNow) return refuse(EPERM);
    PMFUSE_TRY(walker.check_access(found.stat, W_OK));
  }
  return set_attributes(engine_, found, change);
}

Result<> Vfs::truncate(At at, off_t size) {
  if (size < 0) return refuse(EINVAL);
  PathWalker walker(*this);
  const FoundInode found = PMFUSE_TRY(walker.find(at, 0));
  if (!S_ISREG(found.stat.mode)) return refuse(S_ISDIR(found.stat.mode) ? EISDIR : EINVAL);
  PMFUSE_TRY(walker.check_access(found.stat, W_OK));
  PMFUSE_TRY(walker.claim_attributes(found));
  return set_attributes(
      engine_, found,
      {.size_bytes = size, .clear_mode_bits = bits_lost_by_write(walker.caller(), found.stat)});
}

Result<struct statvfs> Vfs::statvfs(At at, int flags) {
  PathWalker walker(*this);
  const FoundInode found = PMFUSE_TRY(walker.find(at, flags));
  const Space space = PMFUSE_TRY(engine_.space(found.stat.ino));
  struct statvfs answer {};
  answer.f_bsize = answer.f_frsize = kPageBytes;
  answer.f_blocks = space.total_pages;
  answer.f_bfree = space.free_pages;
  answer.f_bavail = space.available_pages;
  answer.f_files = space.used_inodes + space.free_inodes;
  answer.f_ffree = answer.f_favail = space.free_inodes;
  answer.f_flag = walker.mount_flags();
  answer.f_namemax = NAME_MAX;
  return answer;
}

}  // namespace pmfuse::client
