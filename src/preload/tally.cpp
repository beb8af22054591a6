#include "preload/tally.h"

#include <sys/shm.h>

#include <cerrno>
#include <cstdlib>

namespace pmfuse::preload {

// The variable may have outlived its segment, and the id may now be somebody else's.
[[gnu::constructor]] static void join_tally() {
  const char* const text = ::secure_getenv(kTallyVariable);
  if (text == nullptr) return;
  const int saved_errno = errno;
  const auto id = static_cast<int>(std::strtol(text, nullptr, 10));
  shmid_ds segment{};
  if (::shmctl(id, IPC_STAT, &segment) == 0 && segment.shm_segsz == sizeof(Tally)) {
    void* const mapped = ::shmat(id, nullptr, 0);
    if (mapped != reinterpret_cast<void*>(-1)) {
      if (static_cast<Tally*>(mapped)->magic == Tally::kMagic) {
        tally = static_cast<Tally*>(mapped);
        ++tally->programs;
      } else {
        ::shmdt(mapped);
      }
    }
  }
  errno = saved_errno;
}

void remark(Remark Tally::*which, std::string_view text) {
  if (tally == nullptr || text.empty()) return;
  Remark& place = tally->*which;
  if (!place.is_taken.exchange(true)) text.copy(place.text.data(), place.text.size() - 1);
}

}  // namespace pmfuse::preload
