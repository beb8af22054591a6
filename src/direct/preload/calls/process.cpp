// Wrappers for changes to the process that direct calls would otherwise ignore: ids, limits,
// mounts, namespaces and sandboxes.

#include <dlfcn.h>
#include <fts.h>
#include <ftw.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include <cstdarg>

#include "direct/mmap/mount_source.h"
#include "direct/preload/convert.h"
#include "direct/preload/route.h"
#include "direct/vfs/credentials.h"

namespace pmfuse::preload {
namespace {

// A process that gives up its privileges must not keep the pool mapped. So it detaches, and at its
// next path the daemon decides again whether to admit it. Another thread may attach with the old
// ids between the first detach and the change, so the process detaches again afterwards.
int while_detached(absl::FunctionRef<int()> change) {
  if (!is_in_program()) return change();
  detach_all();
  const int result = change();
  client::refresh_credentials();
  detach_all();
  return result;
}

bool limits_file_size(int resource, const rlimit* limit) {
  return resource == RLIMIT_FSIZE && limit != nullptr;
}

bool after_disabling() {
  disable_direct_access(ConversionCause::kProcessChange);
  return true;
}

bool changes_directory(const FTS* walk) {
  return walk != nullptr && (walk->fts_options & FTS_NOCHDIR) == 0;
}

// liburing makes its system calls without libc, and a ring can name any descriptor at any time, so
// direct access ends here. RTLD_NEXT does not find a liburing that only a plug-in has loaded, hence
// the dlopen.
template <class... Arguments>
int start_ring(const char* name, Arguments... arguments) {
  disable_direct_access(ConversionCause::kAsynchronous);
  void* function = ::dlsym(RTLD_NEXT, name);
  if (function == nullptr) {
    void* const library = ::dlopen("liburing.so.2", RTLD_LAZY | RTLD_NOLOAD);
    if (library != nullptr) function = ::dlsym(library, name);
  }
  return function != nullptr ? reinterpret_cast<int (*)(Arguments...)>(function)(arguments...)
                             : -ENOSYS;
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses)
#define PMFUSE_DETACH(name, parameters, arguments)                      \
  PMFUSE_INTERPOSE(int, name, parameters) {                             \
    return while_detached([&] { return PMFUSE_NEXT(name) arguments; }); \
  }
#define PMFUSE_DISABLE(name, parameters, arguments) \
  PMFUSE_FORWARD(int, name, parameters, arguments, after_disabling(), -1)
// NOLINTEND(bugprone-macro-parentheses)

PMFUSE_DETACH(setuid, (uid_t uid), (uid))
PMFUSE_DETACH(setgid, (gid_t gid), (gid))
PMFUSE_DETACH(seteuid, (uid_t uid), (uid))
PMFUSE_DETACH(setegid, (gid_t gid), (gid))
PMFUSE_DETACH(setreuid, (uid_t real, uid_t effective), (real, effective))
PMFUSE_DETACH(setregid, (gid_t real, gid_t effective), (real, effective))
PMFUSE_DETACH(setresuid, (uid_t real, uid_t effective, uid_t saved), (real, effective, saved))
PMFUSE_DETACH(setresgid, (gid_t real, gid_t effective, gid_t saved), (real, effective, saved))
PMFUSE_DETACH(setgroups, (size_t length, const gid_t* groups), (length, groups))
PMFUSE_DETACH(initgroups, (const char* user, gid_t gid), (user, gid))
PMFUSE_DETACH(mount,
              (const char* source, const char* path, const char* type, unsigned long flags,
               const void* options),
              (source, path, type, flags, options))
PMFUSE_DETACH(umount, (const char* path), (path))
PMFUSE_DETACH(umount2, (const char* path, int flags), (path, flags))
#if __GLIBC_PREREQ(2, 36)
PMFUSE_DETACH(fsconfig,
              (int context, unsigned command, const char* key, const void* value, int number),
              (context, command, key, value, number))
PMFUSE_DETACH(fspick, (int directory, const char* path, unsigned flags), (directory, path, flags))
PMFUSE_DETACH(move_mount,
              (int from_directory, const char* from, int to_directory, const char* to,
               unsigned flags),
              (from_directory, from, to_directory, to, flags))
PMFUSE_DETACH(mount_setattr,
              (int directory, const char* path, unsigned flags, void* settings, size_t bytes),
              (directory, path, flags, settings, bytes))
#endif

// After any of the calls below, the threads of the process may differ in their ids, or in what a
// path or a descriptor means.
PMFUSE_DISABLE(setfsuid, (uid_t uid), (uid))
PMFUSE_DISABLE(setfsgid, (gid_t gid), (gid))
PMFUSE_DISABLE(capset, (void* header, const void* sets), (header, sets))
PMFUSE_DISABLE(chroot, (const char* path), (path))
PMFUSE_DISABLE(pivot_root, (const char* root, const char* old_root), (root, old_root))
PMFUSE_DISABLE(unshare, (int flags), (flags))
PMFUSE_DISABLE(setns, (int fd, int type), (fd, type))

// A seccomp filter may forbid the library's own system calls, and is meant to see all of the
// program's.
PMFUSE_INTERPOSE(int, prctl, (int option, ...)) {
  va_list rest;
  va_start(rest, option);
  std::array<unsigned long, 4> words{};
  for (unsigned long& word : words) word = va_arg(rest, unsigned long);
  va_end(rest);
  if (option == PR_SET_SECCOMP) {
    client::stop_asking_mounts();
    disable_direct_access(ConversionCause::kProcessChange);
  }
  return PMFUSE_NEXT(prctl)(option, words[0], words[1], words[2], words[3]);
}

PMFUSE_INTERPOSE(mode_t, umask, (mode_t mask)) {
  const mode_t before = PMFUSE_NEXT(umask)(mask);
  if (before != mask) client::refresh_umask();
  return before;
}

PMFUSE_INTERPOSE(int, setrlimit, (int resource, const rlimit* limit)) {
  const auto set = [&] { return PMFUSE_NEXT(setrlimit)(resource, limit); };
  return limits_file_size(resource, limit) ? while_detached(set) : set();
}
PMFUSE_INTERPOSE(int, prlimit, (pid_t process, int resource, const rlimit* limit, rlimit* before)) {
  const auto set = [&] { return PMFUSE_NEXT(prlimit)(process, resource, limit, before); };
  return limits_file_size(resource, limit) ? while_detached(set) : set();
}
PMFUSE_ALIAS(setrlimit64, setrlimit);
PMFUSE_ALIAS(prlimit64, prlimit);

// nftw and fts can change the working directory inside libc, and then hand the program relative
// names.
PMFUSE_INTERPOSE(int, nftw, (const char* path, void* visit, int descriptors, int flags)) {
  if (!convert_for_path(AT_FDCWD, path)) return -1;
  if ((flags & FTW_CHDIR) != 0) begin_libc_walk();
  const int result = PMFUSE_NEXT(nftw)(path, visit, descriptors, flags);
  if ((flags & FTW_CHDIR) != 0) end_libc_walk();
  return result;
}
PMFUSE_INTERPOSE(FTS*, fts_open, (char* const* paths, int flags, void* compare)) {
  for (char* const* path = paths; *path != nullptr; ++path) {
    if (!convert_for_path(AT_FDCWD, *path)) return nullptr;
  }
  FTS* const walk = PMFUSE_NEXT(fts_open)(paths, flags, compare);
  if (changes_directory(walk)) begin_libc_walk();
  return walk;
}
PMFUSE_INTERPOSE(int, fts_close, (FTS * walk)) {
  const bool was_libc_walk = changes_directory(walk);
  const int result = PMFUSE_NEXT(fts_close)(walk);
  if (was_libc_walk) end_libc_walk();
  return result;
}
PMFUSE_ALIAS(fts64_close, fts_close);
PMFUSE_ALIAS(nftw64, nftw);
PMFUSE_ALIAS(fts64_open, fts_open);

PMFUSE_REPLACE(int, io_uring_setup, (unsigned entries, void* settings)) {
  return start_ring("io_uring_setup", entries, settings);
}
PMFUSE_REPLACE(int, io_uring_queue_init, (unsigned entries, void* ring, unsigned flags)) {
  return start_ring("io_uring_queue_init", entries, ring, flags);
}
PMFUSE_REPLACE(int, io_uring_queue_init_params, (unsigned entries, void* ring, void* settings)) {
  return start_ring("io_uring_queue_init_params", entries, ring, settings);
}
PMFUSE_REPLACE(int, io_uring_queue_init_mem,
               (unsigned entries, void* ring, void* settings, void* memory, size_t bytes)) {
  return start_ring("io_uring_queue_init_mem", entries, ring, settings, memory, bytes);
}

}  // namespace pmfuse::preload
