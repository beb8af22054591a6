// The wrapper for syscall(2), by which programs make calls that libc has no function for, or had
// none when they were written.

#include <dirent.h>
#include <linux/aio_abi.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <span>

#include "direct/mmap/mount_source.h"
#include "direct/preload/calls/calls.h"
#include "direct/preload/calls/copies.h"
#include "direct/preload/convert.h"
#include "direct/preload/route.h"

namespace pmfuse::preload {
namespace {

// Newer than the oldest kernel headers that we build with. Every call from setxattrat to
// file_setattr starts with a directory and a path.
constexpr long kCachestat = 451;
constexpr long kFchmodat2 = 452;
constexpr long kSetxattrat = 463;
constexpr long kFileSetattr = 469;
// A later call may do anything with a descriptor or a path.
constexpr long kLastKnownCall = kFileSetattr;

// An argument of syscall(), which converts to whatever type the function takes.
struct Word {
  template <class T>
  operator T() const {
    if constexpr (std::is_pointer_v<T>) {
      return reinterpret_cast<T>(value);
    } else {
      return static_cast<T>(value);
    }
  }
  long value;
};
using Words = std::array<Word, 6>;

// Calls that change state which the library tracks, or that are worth serving, go to their
// wrappers.
Answer as_function(long number, const Words& words) {
  const auto& [a, b, c, d, e, f] = words;
  switch (number) {
    case SYS_close:
      return ::close(a);
    case SYS_close_range:
      return ::close_range(a, b, c);
    case SYS_dup:
      return ::dup(a);
#ifdef SYS_dup2
    case SYS_dup2:
      return ::dup2(a, b);
#endif
    case SYS_dup3:
      return ::dup3(a, b, c);
    case SYS_fcntl:
      return ::fcntl(a, b, c.value);
    case SYS_flock:
      return ::flock(a, b);
    case SYS_chdir:
      return ::chdir(a);
    case SYS_fchdir:
      return ::fchdir(a);
    case SYS_umask:
      return ::umask(a);
    case SYS_prlimit64:
      return ::prlimit(a, b, c, d);
    case SYS_setrlimit:
      return ::setrlimit(a, b);
    case SYS_statx:
      return ::statx(a, b, c, d, e);
    case SYS_renameat2:
      return ::renameat2(a, b, c, d, e);
    case SYS_copy_file_range:
      return ::copy_file_range(a, b, c, d, e, f);
    case SYS_ioctl:
      return is_clone_request(b) ? ::ioctl(a, b.value, c.value) : Answer();
    case SYS_mmap:
      return reinterpret_cast<long>(::mmap(a, b, c, d, e, f));
    case SYS_mremap:
      return reinterpret_cast<long>(::mremap(a, b, c, d, e.value));
    case SYS_munmap:
      return ::munmap(a, b);
    case SYS_mprotect:
      return ::mprotect(a, b, c);
    case SYS_pkey_mprotect:
      return ::pkey_mprotect(a, b, c, d);
    case SYS_msync:
      return ::msync(a, b, c);
    case SYS_madvise:
      return ::madvise(a, b, c);
    case SYS_remap_file_pages:
      return ::remap_file_pages(a, b, c, d, e);
    case SYS_getdents64:
      return is_served(a) ? ::getdents64(a, b, c) : Answer();
    default:
      return {};
  }
}

bool ready_to_submit(long length, iocb* const* requests) {
  if (requests == nullptr || length <= 0) return true;
  return std::ranges::all_of(std::span(requests, length), [](const iocb* request) {
    return request == nullptr ||
           convert(static_cast<int>(request->aio_fildes), ConversionCause::kAsynchronous);
  });
}

bool ready_for_raw_call(long number, const Words& words) {
  const auto& [a, b, c, d, e, f] = words;
  const auto converted = [](int fd) { return convert(fd, ConversionCause::kRawCall); };
  switch (number) {
    case SYS_read:
    case SYS_write:
    case SYS_pread64:
    case SYS_pwrite64:
    case SYS_readv:
    case SYS_writev:
    case SYS_preadv:
    case SYS_pwritev:
    case SYS_preadv2:
    case SYS_pwritev2:
    case SYS_lseek:
    case SYS_fstat:
    case SYS_fstatfs:
    case SYS_fsync:
    case SYS_fdatasync:
    case SYS_syncfs:
    case SYS_sync_file_range:
    case SYS_ftruncate:
    case SYS_fallocate:
    case SYS_fadvise64:
    case SYS_readahead:
    case SYS_fchmod:
    case SYS_fchown:
    case SYS_ioctl:
    case SYS_fgetxattr:
    case SYS_fsetxattr:
    case SYS_flistxattr:
    case SYS_fremovexattr:
    case SYS_finit_module:
    case SYS_open_by_handle_at:
    case SYS_quotactl_fd:
    case kCachestat:
#ifdef SYS_getdents
    case SYS_getdents:
#endif
      return converted(a);
    case SYS_sendfile:
      return converted(a) && converted(b);
    case SYS_splice:
      return converted(a) && converted(c);
    case SYS_epoll_ctl:
      return converted(c);
    case SYS_io_submit:
      return ready_to_submit(b, c);

    case SYS_openat:
    case SYS_openat2:
    case SYS_newfstatat:
    case SYS_mkdirat:
    case SYS_mknodat:
    case SYS_unlinkat:
    case SYS_readlinkat:
    case SYS_faccessat:
    case SYS_faccessat2:
    case SYS_fchmodat:
    case SYS_fchownat:
    case SYS_utimensat:
    case SYS_name_to_handle_at:
    case SYS_open_tree:
    case kFchmodat2:
    case kSetxattrat ... kFileSetattr:
      return convert_for_path(a, b);
#ifdef SYS_open
    case SYS_open:
    case SYS_creat:
    case SYS_stat:
    case SYS_lstat:
    case SYS_access:
    case SYS_readlink:
    case SYS_mkdir:
    case SYS_mknod:
    case SYS_rmdir:
    case SYS_unlink:
    case SYS_chmod:
    case SYS_chown:
    case SYS_lchown:
    case SYS_utime:
    case SYS_utimes:
#endif
    case SYS_truncate:
    case SYS_statfs:
    case SYS_getxattr:
    case SYS_lgetxattr:
    case SYS_setxattr:
    case SYS_lsetxattr:
    case SYS_listxattr:
    case SYS_llistxattr:
    case SYS_removexattr:
    case SYS_lremovexattr:
      return convert_for_path(AT_FDCWD, a);
    case SYS_symlinkat:
      return convert_for_path(b, c);
    case SYS_linkat:
    case SYS_renameat:
      return convert_for_path(a, b) && convert_for_path(c, d);

#ifdef SYS_open
    case SYS_link:
    case SYS_symlink:
    case SYS_rename:
    case SYS_futimesat:
    case SYS_poll:
    case SYS_select:
#endif
    case SYS_bind:
    case SYS_connect:
    case SYS_sendto:
    case SYS_inotify_add_watch:
    case SYS_fanotify_mark:
    case SYS_kcmp:
    case SYS_pidfd_getfd:
    case SYS_fsconfig:
    case SYS_fspick:
    case SYS_execve:
    case SYS_execveat:
    case SYS_sendmsg:
    case SYS_sendmmsg:
    case SYS_ppoll:
    case SYS_pselect6:
      return convert_all(ConversionCause::kRawCall);

    case SYS_seccomp:
      client::stop_asking_mounts();
      disable_direct_access(ConversionCause::kProcessChange);
      return true;
    case SYS_io_uring_setup:
      disable_direct_access(ConversionCause::kAsynchronous);
      return true;
#ifdef SYS_fork
    case SYS_fork:
#endif
    case SYS_clone:
    case SYS_clone3:
    case SYS_setuid:
    case SYS_setgid:
    case SYS_setreuid:
    case SYS_setregid:
    case SYS_setresuid:
    case SYS_setresgid:
    case SYS_setgroups:
    case SYS_setfsuid:
    case SYS_setfsgid:
    case SYS_capset:
    case SYS_chroot:
    case SYS_pivot_root:
    case SYS_unshare:
    case SYS_setns:
    case SYS_mount:
    case SYS_umount2:
    case SYS_move_mount:
    case SYS_mount_setattr:
    case SYS_landlock_add_rule:
    case SYS_landlock_restrict_self:
      disable_direct_access(ConversionCause::kProcessChange);
      return true;
    default:
      return number <= kLastKnownCall || convert_all(ConversionCause::kRawCall);
  }
}

}  // namespace

// Like libc's, this wrapper reads six arguments however many were passed. The sixth is on the
// caller's stack, where AddressSanitizer may have put a red zone.
extern "C" [[gnu::no_sanitize_address]] long wrapper_syscall(long number, ...);
PMFUSE_INTERPOSE(long, syscall, (long number, ...)) {
  va_list rest;
  va_start(rest, number);
  Words words{};
  for (Word& word : words) word.value = va_arg(rest, long);
  va_end(rest);
  if (is_in_program()) {
    if (const Answer answer = as_function(number, words)) return *answer;
    if (!ready_for_raw_call(number, words)) return -1;
  }
  const auto& [a, b, c, d, e, f] = words;
  return PMFUSE_NEXT(syscall)(number, a.value, b.value, c.value, d.value, e.value, f.value);
}

}  // namespace pmfuse::preload
