// ioctl and copy_file_range. They are the kernel's, but for the few forms that cp, stdio and
// interpreters try on every file, which would otherwise convert it.

#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdarg>
#include <cstdlib>

#include "preload/convert.h"
#include "preload/route.h"

namespace pmfuse::preload {
namespace {

enum class Pair { kOdd, kAcrossMounts, kOnOneMount };

// Odd unless a direct descriptor is among two regular files, fit to copy from and to.
Pair pair_of(int from, int to) {
  if (!is_in_program() || (!is_direct(slot_of(from)) && !is_direct(slot_of(to)))) return Pair::kOdd;
  struct stat source {};
  struct stat destination {};
  const bool is_fit = ::fstat(from, &source) == 0 && ::fstat(to, &destination) == 0 &&
                      S_ISREG(source.st_mode) && S_ISREG(destination.st_mode) &&
                      (::fcntl(from, F_GETFL) & (O_WRONLY | O_PATH)) == 0;
  if (!is_fit) return Pair::kOdd;
  const int flags = ::fcntl(to, F_GETFL);
  if ((flags & O_ACCMODE) == O_RDONLY || (flags & O_APPEND) != 0) return Pair::kOdd;
  if (source.st_dev != destination.st_dev) return Pair::kAcrossMounts;
  return source.st_ino != destination.st_ino ? Pair::kOnOneMount : Pair::kOdd;
}

// The call may copy less than it is asked to, and this copies one buffer.
long copy_some(int from, off_t* from_offset, int to, off_t* to_offset, std::size_t bytes) {
  bytes = std::min<std::size_t>(bytes, 64 << 10);
  const std::unique_ptr<void, decltype(&std::free)> buffer(std::malloc(bytes), &std::free);
  if (buffer == nullptr) return -1;
  const off_t start = from_offset != nullptr ? *from_offset : ::lseek(from, 0, SEEK_CUR);
  const ssize_t got = ::pread(from, buffer.get(), bytes, start);
  if (got <= 0) return got;
  const ssize_t put = to_offset != nullptr ? ::pwrite(to, buffer.get(), got, *to_offset)
                                           : ::write(to, buffer.get(), got);
  if (put <= 0) return put;
  if (to_offset != nullptr) *to_offset += put;
  if (from_offset != nullptr) {
    *from_offset += put;
  } else {
    ::lseek(from, start + put, SEEK_SET);
  }
  return put;
}

Answer direct_copy(int from, off_t* from_offset, int to, off_t* to_offset, std::size_t bytes,
                   unsigned flags) {
  const Pair pair = flags == 0 && bytes != 0 ? pair_of(from, to) : Pair::kOdd;
  if (pair == Pair::kAcrossMounts) return fail(EXDEV);
  if (pair == Pair::kOnOneMount && is_direct(slot_of(from)) && is_direct(slot_of(to))) {
    return copy_some(from, from_offset, to, to_offset, bytes);
  }
  return convert(from, Cause::kSplice) && convert(to, Cause::kSplice) ? Answer() : Answer(-1);
}

Answer direct_ioctl(int fd, unsigned long request, int number) {
  if (!has_direct_descriptors() || !is_in_program()) return {};
  if (request == FICLONE) {
    const Pair pair = pair_of(number, fd);
    if (pair != Pair::kOdd) return fail(pair == Pair::kAcrossMounts ? EXDEV : EOPNOTSUPP);
  }
  if (is_direct(slot_of(fd))) {
    if (request == FIOCLEX) return ::fcntl(fd, F_SETFD, FD_CLOEXEC);
    if (request == FIONCLEX) return ::fcntl(fd, F_SETFD, 0);
    if (request == TCGETS || request == TIOCGWINSZ) return fail(ENOTTY);
  }
  // These take a second descriptor in the argument, in one way or another. 'L' is for loop devices.
  const bool may_name_another = request == FICLONE || request == FICLONERANGE ||
                                request == FIDEDUPERANGE || _IOC_TYPE(request) == 'L';
  const bool is_ready =
      may_name_another ? convert_all(Cause::kControl) : convert(fd, Cause::kControl);
  return is_ready ? Answer() : Answer(-1);
}

}  // namespace

PMFUSE_SERVE(ssize_t, copy_file_range,
             (int from, off_t* from_offset, int to, off_t* to_offset, size_t bytes, unsigned flags),
             (from, from_offset, to, to_offset, bytes, flags),
             direct_copy(from, from_offset, to, to_offset, bytes, flags))

PMFUSE_INTERPOSE(int, ioctl, (int fd, unsigned long request, ...)) {
  va_list rest;
  va_start(rest, request);
  const auto argument = va_arg(rest, unsigned long);
  va_end(rest);
  if (const Answer answer = direct_ioctl(fd, request, static_cast<int>(argument)))
    return static_cast<int>(*answer);
  return PMFUSE_NEXT(ioctl)(fd, request, argument);
}

PMFUSE_INTERPOSE(int, isatty, (int fd)) {
  if (!is_direct(slot_of(fd))) return PMFUSE_NEXT(isatty)(fd);
  errno = ENOTTY;
  return 0;
}

}  // namespace pmfuse::preload
