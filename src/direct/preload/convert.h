// Conversion: before a call that only the kernel can make, a direct descriptor becomes a kernel
// descriptor on the mount, with the same number, offset and flags. All its duplicates are converted
// with it, and none becomes direct again, though it may get a shadow (shadows.h).
#pragma once

#include "base/result.h"
#include "direct/preload/call_stats.h"
#include "direct/preload/shadows.h"

namespace pmfuse::preload {

// The next three functions take their own guard and locks, and `fd` may be any number. They return
// false with errno set if a descriptor is still a placeholder, because no number was free or the
// daemon has gone.
bool convert_direct(int fd, ConversionCause cause);
bool convert_all(ConversionCause cause);
// Converts the descriptors that survive an exec.
bool convert_inheritable();

// Whether the kernel's descriptor can still count as private (shadows.h) after such a call.
constexpr bool keeps_private(ConversionCause cause) {
  using enum ConversionCause;
  return cause == kControl || cause == kPoll || cause == kPath || cause == kHeldByKernel ||
         cause == kLock || cause == kSharedMap;
}

inline bool convert(int fd, ConversionCause cause) {
  if (cause == ConversionCause::kPassing) note_handing_on();
  if (!keeps_private(cause)) share_description(fd);
  return !is_direct(slot_of(fd)) || convert_direct(fd, cause);
}
// Converts the descriptors that the kernel needs to follow a path: `directory`, or the N of
// /proc/self/fd/N.
bool convert_for_path(int directory, const char* path);
// The same for a socket's address, which may hold a path.
bool convert_for_address(const void* address, std::size_t bytes);

// The rest needs a ReentryGuard and descriptor_table_lock. `fd` is one of the description's
// numbers.
Result<> convert_locked(int fd, Description& description, ConversionCause cause);

}  // namespace pmfuse::preload
