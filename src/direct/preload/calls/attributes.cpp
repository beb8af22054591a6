// Wrappers that read and change attributes.

#include <linux/capability.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <sys/time.h>
#include <unistd.h>
#include <utime.h>

#include "direct/preload/convert.h"
#include "direct/preload/route.h"
#include "direct/vfs/credentials.h"

namespace pmfuse::preload {
namespace {

// Flags about automounts and cached attributes, which mean nothing to a direct call.
constexpr int kIdleStatFlags = AT_NO_AUTOMOUNT | AT_STATX_SYNC_TYPE;

// Linux 6.11 lets the path be null where it could be empty.
const char* or_empty(const char* path, int flags) {
  return path == nullptr && (flags & AT_EMPTY_PATH) != 0 ? "" : path;
}

Answer direct_stat(int directory, const char* path, struct stat* out, int flags) {
  return on_path(directory, or_empty(path, flags), CallKind::kStat,
                 [&](Vfs& vfs, At at) -> DirectResult {
                   if (out == nullptr) return refuse(kNotServed);
                   *out = vfs.to_stat(PMFUSE_TRY(vfs.stat(at, flags & ~kIdleStatFlags)));
                   return 0;
                 });
}

Answer direct_fstat(int fd, struct stat* out) {
  const auto stat = [&](Vfs& vfs, OpenFile& file) -> DirectResult {
    if (out == nullptr) return refuse(EFAULT);
    *out = vfs.to_stat(PMFUSE_TRY(file.stat()));
    return 0;
  };
  return (has_shadow(fd) ? on_shadow : on_file)(fd, CallKind::kStat, LockMode::kShared, stat);
}

// The flags of chattr that statx shows. Linux gives them the same values in both.
constexpr unsigned kStatxFlags =
    PmAttributes::kImmutable | PmAttributes::kAppendOnly | PmAttributes::kNoDump;

Answer direct_statx(int directory, const char* path, int flags, unsigned mask, struct statx* out) {
  return on_path(directory, or_empty(path, flags), CallKind::kStat,
                 [&](Vfs& vfs, At at) -> DirectResult {
                   if (out == nullptr || (mask & ~(STATX_BASIC_STATS | STATX_BTIME)) != 0)
                     return refuse(kNotServed);
                   const Stat stat = PMFUSE_TRY(vfs.stat(at, flags & ~kIdleStatFlags));
                   const struct stat plain = vfs.to_stat(stat);
                   const auto stamp = [](Time time) {
                     return statx_timestamp{time.seconds, time.nanoseconds};
                   };
                   *out = {.stx_mask = STATX_BASIC_STATS | STATX_BTIME,
                           .stx_blksize = static_cast<std::uint32_t>(plain.st_blksize),
                           .stx_attributes = stat.flags & kStatxFlags,
                           .stx_nlink = stat.link_count,
                           .stx_uid = stat.uid,
                           .stx_gid = stat.gid,
                           .stx_mode = static_cast<std::uint16_t>(stat.mode),
                           .stx_ino = plain.st_ino,
                           .stx_size = stat.size_bytes,
                           .stx_blocks = stat.sectors,
                           .stx_attributes_mask = kStatxFlags,
                           .stx_atime = stamp(stat.access_time),
                           .stx_btime = stamp(stat.birth_time),
                           .stx_ctime = stamp(stat.change_time),
                           .stx_mtime = stamp(stat.modify_time),
                           .stx_rdev_major = major(plain.st_rdev),
                           .stx_rdev_minor = minor(plain.st_rdev),
                           .stx_dev_major = major(plain.st_dev),
                           .stx_dev_minor = minor(plain.st_dev)};
                   return 0;
                 });
}

Answer direct_access(int directory, const char* path, int wanted, int flags) {
  return on_path(directory, path, CallKind::kStat,
                 [&](Vfs& vfs, At at) -> DirectResult { return vfs.access(at, wanted, flags); });
}

// Converting a directory's descriptor reopens it, and the kernel opens a directory only for a
// process that may reach and read it. So if this chmod takes those rights away, every descriptor is
// converted first, and the kernel then makes the call.
Answer change_mode(mode_t mode, int flags, absl::FunctionRef<Answer(PathCall)> route) {
  constexpr mode_t kToOpen = S_IRUSR | S_IXUSR;
  bool shuts_out = false;
  const Answer answer = route([&](Vfs& vfs, At at) -> DirectResult {
    shuts_out = (mode & kToOpen) != kToOpen && has_direct_descriptors() &&
                !client::Credentials::current().can(CAP_DAC_OVERRIDE) &&
                S_ISDIR(PMFUSE_TRY(vfs.stat(at, flags)).mode);
    return shuts_out ? refuse(kNotServed) : vfs.chmod(at, mode, flags);
  });
  if (shuts_out) convert_all(ConversionCause::kControl);
  return answer;
}

Answer direct_fchmod(int fd, mode_t mode) {
  return change_mode(mode, AT_EMPTY_PATH,
                     [&](PathCall call) { return on_inode(fd, CallKind::kAttribute, call); });
}

Answer direct_chmod(int directory, const char* path, mode_t mode, int flags) {
  return change_mode(mode, flags, [&](PathCall call) {
    return on_path(directory, path, CallKind::kAttribute, call);
  });
}

Answer direct_chown(int directory, const char* path, uid_t uid, gid_t gid, int flags) {
  return on_path(directory, path, CallKind::kAttribute,
                 [&](Vfs& vfs, At at) -> DirectResult { return vfs.chown(at, uid, gid, flags); });
}

// With no path, the times are those of the descriptor itself.
Answer direct_times(int directory, const char* path, const timespec* times, int flags) {
  const auto set = [&](Vfs& vfs, At at) -> DirectResult {
    return vfs.set_times(at, times, path == nullptr ? AT_EMPTY_PATH : flags);
  };
  return path == nullptr ? on_inode(directory, CallKind::kAttribute, set)
                         : on_path(directory, path, CallKind::kAttribute, set);
}

Answer direct_coarse_times(int directory, const char* path, const timeval* times, int flags) {
  if (times == nullptr) return direct_times(directory, path, nullptr, flags);
  const auto fine = [](timeval time) {
    const bool is_sound = time.tv_usec >= 0 && time.tv_usec < 1'000'000;
    return timespec{time.tv_sec, is_sound ? time.tv_usec * 1000 : -1};
  };
  return direct_times(directory, path, std::array{fine(times[0]), fine(times[1])}.data(), flags);
}

Answer direct_whole_seconds(const char* path, const utimbuf* times) {
  if (times == nullptr) return direct_times(AT_FDCWD, path, nullptr, 0);
  const std::array fine{timespec{times->actime, 0}, timespec{times->modtime, 0}};
  return direct_times(AT_FDCWD, path, fine.data(), 0);
}

Answer direct_fstatvfs(int fd, struct statvfs* out) {
  return on_file(fd, CallKind::kStat, LockMode::kShared,
                 [&](Vfs& vfs, OpenFile& file) -> DirectResult {
                   if (out == nullptr) return refuse(EFAULT);
                   *out = PMFUSE_TRY(vfs.statvfs({file.ino(), ""}, AT_EMPTY_PATH));
                   return 0;
                 });
}

Answer direct_fstatfs(int fd, struct statfs* out) {
  constexpr long kFuseMagic = 0x65735546;
  constexpr long kFlagsAreValid = 0x20;
  struct statvfs space {};
  const Answer answer = direct_fstatvfs(fd, out != nullptr ? &space : nullptr);
  if (answer != 0) return answer;
  *out = {.f_type = kFuseMagic,
          .f_bsize = static_cast<long>(space.f_bsize),
          .f_blocks = space.f_blocks,
          .f_bfree = space.f_bfree,
          .f_bavail = space.f_bavail,
          .f_files = space.f_files,
          .f_ffree = space.f_ffree,
          .f_namelen = static_cast<long>(space.f_namemax),
          .f_frsize = static_cast<long>(space.f_frsize),
          .f_flags = static_cast<long>(space.f_flag) | kFlagsAreValid};
  return 0;
}

}  // namespace

PMFUSE_SERVE(int, stat, (const char* path, struct stat* out), (path, out),
             direct_stat(AT_FDCWD, path, out, 0))
PMFUSE_SERVE(int, lstat, (const char* path, struct stat* out), (path, out),
             direct_stat(AT_FDCWD, path, out, AT_SYMLINK_NOFOLLOW))
PMFUSE_SERVE(int, fstat, (int fd, struct stat* out), (fd, out), direct_fstat(fd, out))
PMFUSE_SERVE(int, fstatat, (int directory, const char* path, struct stat* out, int flags),
             (directory, path, out, flags), direct_stat(directory, path, out, flags))
PMFUSE_SERVE(int, statx,
             (int directory, const char* path, int flags, unsigned mask, struct statx* out),
             (directory, path, flags, mask, out), direct_statx(directory, path, flags, mask, out))
PMFUSE_ALIAS(stat64, stat);
PMFUSE_ALIAS(lstat64, lstat);
PMFUSE_ALIAS(fstat64, fstat);
PMFUSE_ALIAS(fstatat64, fstatat);

// What programs built for a glibc before 2.33 call. On 64 bits every version has the same layout.
PMFUSE_REPLACE(int, __xstat, (int /*version*/, const char* path, struct stat* out)) {
  return wrapper_stat(path, out);
}
PMFUSE_REPLACE(int, __lxstat, (int /*version*/, const char* path, struct stat* out)) {
  return wrapper_lstat(path, out);
}
PMFUSE_REPLACE(int, __fxstat, (int /*version*/, int fd, struct stat* out)) {
  return wrapper_fstat(fd, out);
}
PMFUSE_REPLACE(int, __fxstatat,
               (int /*version*/, int directory, const char* path, struct stat* out, int flags)) {
  return wrapper_fstatat(directory, path, out, flags);
}
PMFUSE_ALIAS(__xstat64, __xstat);
PMFUSE_ALIAS(__lxstat64, __lxstat);
PMFUSE_ALIAS(__fxstat64, __fxstat);
PMFUSE_ALIAS(__fxstatat64, __fxstatat);

PMFUSE_SERVE(int, fstatfs, (int fd, struct statfs* out), (fd, out), direct_fstatfs(fd, out))
PMFUSE_SERVE(int, fstatvfs, (int fd, struct statvfs* out), (fd, out), direct_fstatvfs(fd, out))
PMFUSE_ALIAS(fstatfs64, fstatfs);
PMFUSE_ALIAS(fstatvfs64, fstatvfs);

PMFUSE_SERVE(int, access, (const char* path, int wanted), (path, wanted),
             direct_access(AT_FDCWD, path, wanted, 0))
PMFUSE_SERVE(int, eaccess, (const char* path, int wanted), (path, wanted),
             direct_access(AT_FDCWD, path, wanted, AT_EACCESS))
PMFUSE_SERVE(int, faccessat, (int directory, const char* path, int wanted, int flags),
             (directory, path, wanted, flags), direct_access(directory, path, wanted, flags))
PMFUSE_ALIAS(euidaccess, eaccess);

PMFUSE_SERVE(int, chmod, (const char* path, mode_t mode), (path, mode),
             direct_chmod(AT_FDCWD, path, mode, 0))
PMFUSE_SERVE(int, lchmod, (const char* path, mode_t mode), (path, mode),
             direct_chmod(AT_FDCWD, path, mode, AT_SYMLINK_NOFOLLOW))
PMFUSE_SERVE(int, fchmodat, (int directory, const char* path, mode_t mode, int flags),
             (directory, path, mode, flags), direct_chmod(directory, path, mode, flags))
PMFUSE_SERVE(int, fchmod, (int fd, mode_t mode), (fd, mode), direct_fchmod(fd, mode))

PMFUSE_SERVE(int, chown, (const char* path, uid_t uid, gid_t gid), (path, uid, gid),
             direct_chown(AT_FDCWD, path, uid, gid, 0))
PMFUSE_SERVE(int, lchown, (const char* path, uid_t uid, gid_t gid), (path, uid, gid),
             direct_chown(AT_FDCWD, path, uid, gid, AT_SYMLINK_NOFOLLOW))
PMFUSE_SERVE(int, fchownat, (int directory, const char* path, uid_t uid, gid_t gid, int flags),
             (directory, path, uid, gid, flags), direct_chown(directory, path, uid, gid, flags))
PMFUSE_SERVE(int, fchown, (int fd, uid_t uid, gid_t gid), (fd, uid, gid),
             on_inode(fd, CallKind::kAttribute, [&](Vfs& vfs, At at) -> DirectResult {
               return vfs.chown(at, uid, gid, AT_EMPTY_PATH);
             }))

PMFUSE_SERVE(int, utimensat, (int directory, const char* path, const timespec* times, int flags),
             (directory, path, times, flags),
             path != nullptr ? direct_times(directory, path, times, flags) : Answer())
PMFUSE_SERVE(int, futimens, (int fd, const timespec* times), (fd, times),
             direct_times(fd, nullptr, times, 0))
PMFUSE_SERVE(int, utimes, (const char* path, const timeval* times), (path, times),
             direct_coarse_times(AT_FDCWD, path, times, 0))
PMFUSE_SERVE(int, lutimes, (const char* path, const timeval* times), (path, times),
             direct_coarse_times(AT_FDCWD, path, times, AT_SYMLINK_NOFOLLOW))
PMFUSE_SERVE(int, futimes, (int fd, const timeval* times), (fd, times),
             direct_coarse_times(fd, nullptr, times, 0))
PMFUSE_SERVE(int, futimesat, (int directory, const char* path, const timeval* times),
             (directory, path, times), direct_coarse_times(directory, path, times, 0))
PMFUSE_SERVE(int, utime, (const char* path, const utimbuf* times), (path, times),
             direct_whole_seconds(path, times))

}  // namespace pmfuse::preload
