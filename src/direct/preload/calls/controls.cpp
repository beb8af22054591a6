// Wrappers for ioctl and copy_file_range. The kernel makes these calls, except for a few forms that
// cp, stdio and interpreters try on every file. Passing those on would convert nearly every
// descriptor.

#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdarg>
#include <cstdlib>

#include "direct/preload/convert.h"
#include "direct/preload/route.h"

namespace pmfuse::preload {
namespace {

enum class FilePair { kOther, kAcrossMounts, kOnOneMount };

// Gives kOther unless the two descriptors are different regular files, at least one is direct,
// `from` can be read, and `to` can be written without appending.
FilePair pair_of(int from, int to) {
  if (!is_in_program() || (!is_direct(slot_of(from)) && !is_direct(slot_of(to))))
    return FilePair::kOther;
  struct stat source {};
  struct stat destination {};
  const bool is_fit = ::fstat(from, &source) == 0 && ::fstat(to, &destination) == 0 &&
                      S_ISREG(source.st_mode) && S_ISREG(destination.st_mode) &&
                      (::fcntl(from, F_GETFL) & (O_WRONLY | O_PATH)) == 0;
  if (!is_fit) return FilePair::kOther;
  const int flags = ::fcntl(to, F_GETFL);
  if ((flags & O_ACCMODE) == O_RDONLY || (flags & O_APPEND) != 0) return FilePair::kOther;
  if (source.st_dev != destination.st_dev) return FilePair::kAcrossMounts;
  return source.st_ino != destination.st_ino ? FilePair::kOnOneMount : FilePair::kOther;
}

// copy_file_range may copy less than it is asked to, so one buffer is enough.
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
  const FilePair pair = flags == 0 && bytes != 0 ? pair_of(from, to) : FilePair::kOther;
  if (pair == FilePair::kAcrossMounts) return fail(EXDEV);
  if (pair == FilePair::kOnOneMount && is_direct(slot_of(from)) && is_direct(slot_of(to))) {
    return copy_some(from, from_offset, to, to_offset, bytes);
  }
  return convert(from, ConversionCause::kSplice) && convert(to, ConversionCause::kSplice)
             ? Answer()
             : Answer(-1);
}

Answer direct_ioctl(int fd, unsigned long request, int number) {
  // Type 'L' is for loop devices, which are handed a descriptor.
  if (_IOC_TYPE(request) == 'L') share_descriptions(/*only_inherited=*/false);
  leave_lease(fd);  // The kernel answers some, such as FIONREAD, from the size that it knows.
  if (!has_direct_descriptors() || !is_in_program()) return {};
  if (request == FICLONE) {
    const FilePair pair = pair_of(number, fd);
    if (pair != FilePair::kOther) return fail(pair == FilePair::kAcrossMounts ? EXDEV : EOPNOTSUPP);
  }
  if (is_direct(slot_of(fd))) {
    if (request == FIOCLEX) return ::fcntl(fd, F_SETFD, FD_CLOEXEC);
    if (request == FIONCLEX) return ::fcntl(fd, F_SETFD, 0);
    if (request == TCGETS || request == TIOCGWINSZ) return fail(ENOTTY);
  }
  const bool may_name_another = request == FICLONE || request == FICLONERANGE ||
                                request == FIDEDUPERANGE || _IOC_TYPE(request) == 'L';
  const bool is_ready = may_name_another ? convert_all(ConversionCause::kControl)
                                         : convert(fd, ConversionCause::kControl);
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
