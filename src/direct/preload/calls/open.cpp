// Wrappers that open files.

#include <sys/random.h>
#include <unistd.h>

#include <cstdarg>
#include <cstring>
#include <mutex>

#include "direct/preload/calls/calls.h"
#include "direct/preload/convert.h"
#include "direct/preload/direct_coffer.h"
#include "direct/preload/file_locks.h"
#include "direct/preload/route.h"

namespace pmfuse::preload {
namespace {

bool takes_mode(int flags) { return (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE; }

// The caller has taken the number `fd` first, so that an open which fails with EMFILE has created
// nothing.
DirectResult open_on_placeholder(const Target& target, int fd, int flags, mode_t mode) {
  DirectCoffer* coffer = nullptr;
  std::unique_ptr<OpenFile> file;
  std::string path;
  const DirectResult opened =
      run_on_target(target, [&](DirectCoffer& entered, At at) -> DirectResult {
        if (target.start != nullptr && target.start->file->path != "/")
          path = target.start->file->path + '/';
        path += at.path;
        file = PMFUSE_TRY(entered.vfs().open(at, flags, mode));
        coffer = &entered;
        coffer->use();
        return 0;
      });
  if (!opened) {
    ::close(fd);
    return opened;
  }

  const std::scoped_lock lock(descriptor_table_lock);
  Description& description = make_description(*coffer);
  description.file = std::move(file);
  description.file->path = std::move(path);
  // A new file only has the number of one that was locked, and must not be created a second time.
  if (!description.file->was_created && may_hold_locks(description)) {
    close_description(description);
    ::close(fd);
    return refuse(kUseTheMount);
  }
  add_number(fd, description);
  return fd;
}

// Serves mkstemp and its like. libc's versions would open the file through the mount.
Answer direct_temporary(char* pattern, int suffix_bytes, int flags) {
  constexpr std::string_view kBlank = "XXXXXX";
  constexpr std::string_view kLetters =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
  const std::size_t length = std::strlen(pattern);
  if (suffix_bytes < 0 || length < kBlank.size() + suffix_bytes) return {};
  char* const blank = pattern + length - suffix_bytes - kBlank.size();
  if (std::string_view(blank, kBlank.size()) != kBlank) return {};
  if (!is_in_program() || !locate(AT_FDCWD, pattern)) return {};

  const int saved_errno = errno;
  std::array<unsigned char, kBlank.size()> random_bytes{};
  if (::getrandom(random_bytes.data(), random_bytes.size(), GRND_NONBLOCK) ==
      std::ssize(random_bytes)) {
    for (std::size_t i = 0; i < random_bytes.size(); ++i)
      blank[i] = kLetters[random_bytes[i] % kLetters.size()];
    const Answer fd =
        direct_open(AT_FDCWD, pattern, (flags & ~O_ACCMODE) | O_RDWR | O_CREAT | O_EXCL, 0600);
    if (fd && (*fd >= 0 || errno != EEXIST)) return fd;
    kBlank.copy(blank, kBlank.size());  // libc can try the other names.
  }
  errno = saved_errno;
  return {};
}

}  // namespace

Answer direct_open(int directory, const char* path, int flags, mode_t mode) {
  if (!is_in_program()) return {};
  // The kernel gives a name only to an unnamed file that it has made itself, so a direct one could
  // not be linked once its descriptor was converted, as /proc/self/fd/N needs it to be.
  if ((flags & (O_TMPFILE | O_EXCL)) == O_TMPFILE) return leave_to_kernel(directory, path);
  if (const std::optional<Target> target = locate(directory, path)) {
    const std::optional<DirectResult> result = [&]() -> std::optional<DirectResult> {
      const ReentryGuard guard;
      const int fd = make_placeholder((flags & O_CLOEXEC) != 0);
      if (can_be_direct(fd)) return open_on_placeholder(*target, fd, flags, mode);
      if (fd < 0 && errno == EMFILE) return refuse(EMFILE);
      if (fd >= 0) ::close(fd);
      count(FallbackReason::kReservedNumber);
      return {};
    }();
    if (const Answer answer = result ? to_answer(*result, CallKind::kOpen) : Answer())
      return answer;
  }
  return leave_to_kernel(directory, path);
}

int note_new_descriptor(int fd, bool is_private) {
  forget_number(fd, is_private);
  const Description* const slot = slot_of(fd);
  if (slot == nullptr || !is_in_program()) return fd;
  const ReentryGuard guard;
  const std::scoped_lock lock(descriptor_table_lock);
  drop_number(fd);
  return fd;
}

#define PMFUSE_MODE_AFTER(flags)                                       \
  __extension__({                                                      \
    va_list rest;                                                      \
    va_start(rest, flags);                                             \
    const mode_t given = takes_mode(flags) ? va_arg(rest, mode_t) : 0; \
    va_end(rest);                                                      \
    given;                                                             \
  })

PMFUSE_INTERPOSE(int, open, (const char* path, int flags, ...)) {
  const mode_t mode = PMFUSE_MODE_AFTER(flags);
  if (const Answer fd = direct_open(AT_FDCWD, path, flags, mode)) return static_cast<int>(*fd);
  return note_new_descriptor(PMFUSE_NEXT(open)(path, flags, mode), /*is_private=*/true);
}
PMFUSE_ALIAS(open64, open);
PMFUSE_ALIAS(__open, open);
PMFUSE_ALIAS(__open64, open);

PMFUSE_INTERPOSE(int, openat, (int directory, const char* path, int flags, ...)) {
  const mode_t mode = PMFUSE_MODE_AFTER(flags);
  if (const Answer fd = direct_open(directory, path, flags, mode)) return static_cast<int>(*fd);
  return note_new_descriptor(PMFUSE_NEXT(openat)(directory, path, flags, mode),
                             /*is_private=*/true);
}
PMFUSE_ALIAS(openat64, openat);

// The fortified forms, where libc stops a program that has left out the mode.
PMFUSE_INTERPOSE(int, __open_2, (const char* path, int flags)) {
  return takes_mode(flags) ? PMFUSE_NEXT(__open_2)(path, flags) : wrapper_open(path, flags);
}
PMFUSE_ALIAS(__open64_2, __open_2);
PMFUSE_INTERPOSE(int, __openat_2, (int directory, const char* path, int flags)) {
  return takes_mode(flags) ? PMFUSE_NEXT(__openat_2)(directory, path, flags)
                           : wrapper_openat(directory, path, flags);
}
PMFUSE_ALIAS(__openat64_2, __openat_2);

PMFUSE_REPLACE(int, creat, (const char* path, mode_t mode)) {
  return wrapper_open(path, O_WRONLY | O_CREAT | O_TRUNC, mode);
}
PMFUSE_ALIAS(creat64, creat);

PMFUSE_SERVE(int, mkstemp, (char* pattern), (pattern), direct_temporary(pattern, 0, 0))
PMFUSE_SERVE(int, mkostemp, (char* pattern, int flags), (pattern, flags),
             direct_temporary(pattern, 0, flags))
PMFUSE_SERVE(int, mkstemps, (char* pattern, int suffix), (pattern, suffix),
             direct_temporary(pattern, suffix, 0))
PMFUSE_SERVE(int, mkostemps, (char* pattern, int suffix, int flags), (pattern, suffix, flags),
             direct_temporary(pattern, suffix, flags))
PMFUSE_ALIAS(mkstemp64, mkstemp);
PMFUSE_ALIAS(mkostemp64, mkostemp);
PMFUSE_ALIAS(mkstemps64, mkstemps);
PMFUSE_ALIAS(mkostemps64, mkostemps);

}  // namespace pmfuse::preload
