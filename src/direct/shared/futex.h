// Sleeping on a word of shared memory, until another process has changed it.
#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <climits>
#include <cstdint>
#include <ctime>

namespace pmfuse {

// Returns at once unless the 32-bit word still holds `seen`. The waker may be killed, so there is
// always a limit.
inline void sleep_on_shared(const void* word, std::uint32_t seen, std::chrono::microseconds limit) {
  const int saved_errno = errno;
  const timespec timeout{limit.count() / 1'000'000, limit.count() % 1'000'000 * 1000};
  ::syscall(SYS_futex, word, FUTEX_WAIT, seen, &timeout);
  errno = saved_errno;
}

inline void wake_all_on_shared(const void* word) {
  ::syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX);
}

}  // namespace pmfuse
