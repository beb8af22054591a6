// The wrapper for ioctl. The kernel makes these calls, except for clones and a few forms that stdio
// and interpreters try on every file. Passing those on would convert nearly every descriptor.

#include <linux/fs.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdarg>

#include "direct/preload/calls/copies.h"
#include "direct/preload/convert.h"
#include "direct/preload/route.h"

namespace pmfuse::preload {
namespace {

Answer direct_ioctl(int fd, unsigned long request) {
  // Type 'L' is for loop devices, which are handed a descriptor.
  if (_IOC_TYPE(request) == 'L') share_descriptions(/*only_inherited=*/false);
  leave_lease(fd);  // The kernel answers some, such as FIONREAD, from the size that it knows.
  if (!has_direct_descriptors() || !is_in_program()) return {};
  if (is_direct(slot_of(fd))) {
    if (request == FIOCLEX) return ::fcntl(fd, F_SETFD, FD_CLOEXEC);
    if (request == FIONCLEX) return ::fcntl(fd, F_SETFD, 0);
    if (request == TCGETS || request == TIOCGWINSZ) return fail(ENOTTY);
  }
  const bool may_name_another = request == FIDEDUPERANGE || _IOC_TYPE(request) == 'L';
  const bool is_ready = may_name_another ? convert_all(ConversionCause::kControl)
                                         : convert(fd, ConversionCause::kControl);
  return is_ready ? Answer() : Answer(-1);
}

}  // namespace

PMFUSE_INTERPOSE(int, ioctl, (int fd, unsigned long request, ...)) {
  va_list rest;
  va_start(rest, request);
  const auto argument = va_arg(rest, unsigned long);
  va_end(rest);
  if (is_clone_request(request) && is_in_program())
    return clone_file(fd, request, argument, PMFUSE_NEXT(ioctl));
  if (const Answer answer = direct_ioctl(fd, request)) return static_cast<int>(*answer);
  return PMFUSE_NEXT(ioctl)(fd, request, argument);
}

PMFUSE_INTERPOSE(int, isatty, (int fd)) {
  if (!is_direct(slot_of(fd))) return PMFUSE_NEXT(isatty)(fd);
  errno = ENOTTY;
  return 0;
}

}  // namespace pmfuse::preload
