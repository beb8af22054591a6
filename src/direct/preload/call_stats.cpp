// Reads the settings of `pmfusectl run`, and maps its counters, when the library loads.

#include "direct/preload/call_stats.h"

#include <sys/shm.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

namespace pmfuse::preload {

// The environment variable may have outlived its segment, and the id may now belong to another
// user's. Messages name files, and must not go where another user could read them. So the segment's
// size, creator and key are all checked.
[[gnu::constructor]] static void map_call_stats() {
  is_eager = ::secure_getenv(kEagerVariable) != nullptr;
  is_dax = ::secure_getenv(kDaxVariable) != nullptr;
  const char* const text = ::secure_getenv(kStatsVariable);
  if (text == nullptr) return;
  const int saved_errno = errno;
  char* rest = nullptr;
  const auto id = static_cast<int>(std::strtol(text, &rest, 10));
  shmid_ds segment{};
  if (*rest == ':' && ::shmctl(id, IPC_STAT, &segment) == 0 &&
      segment.shm_segsz == sizeof(CallStats) && segment.shm_perm.cuid == ::geteuid()) {
    void* const mapped = ::shmat(id, nullptr, 0);
    if (mapped != reinterpret_cast<void*>(-1)) {
      if (static_cast<CallStats*>(mapped)->key == std::strtoull(rest + 1, nullptr, 10)) {
        call_stats = static_cast<CallStats*>(mapped);
        ++call_stats->programs;
      } else {
        ::shmdt(mapped);
      }
    }
  }
  errno = saved_errno;
}

void record_message(StatsMessage CallStats::*which, std::string_view text) {
  if (call_stats == nullptr || text.empty()) return;
  StatsMessage& slot = call_stats->*which;
  if (!slot.is_taken.exchange(true)) text.copy(slot.text.data(), slot.text.size() - 1);
}

}  // namespace pmfuse::preload
