#include "base/locks.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <ctime>

#include "base/cpu.h"
#include "base/wait_hook.h"

namespace pmfuse {
namespace {

using Word = std::atomic<std::uint32_t>;

// Most holds last well under a microsecond, which is less than a sleep costs.
constexpr int kSpins = 100;

void futex_sleep(Word& word, std::uint32_t seen, const timespec* timeout = nullptr) {
  if (waited_in_hook()) return;
  syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, seen, timeout, nullptr, 0);
}

void futex_wake_all(Word& word) {
  syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, INT_MAX, nullptr, nullptr, 0);
}

// Adds `share` to the word once none of the `busy` bits is set. Sets `sleepers` before sleeping;
// whoever clears that bit must wake everyone.
void acquire(Word& word, std::uint32_t busy, std::uint32_t share, std::uint32_t sleepers) {
  for (int spins = 0;; ++spins) {
    std::uint32_t seen = word.load(std::memory_order_relaxed);
    if ((seen & busy) == 0) {
      if (word.compare_exchange_weak(seen, seen + share, std::memory_order_acquire)) return;
    } else if (spins < kSpins) {
      relax_cpu();
    } else if (word.compare_exchange_weak(seen, seen | sleepers, std::memory_order_relaxed)) {
      // A missed wake-up shows at once, unless the holder was preempted just then.
      const timespec timeout{0, std::min(50'000L << std::min(spins - kSpins, 10), 20'000'000L)};
      futex_sleep(word, seen | sleepers, &timeout);
    }
  }
}

}  // namespace

void Lock::lock_slowly() { acquire(state_, kWriter | kReaders, kWriter, kSleepers); }

void Lock::lock_shared_slowly() { acquire(state_, kWriter | kSleepers, 1, kSleepers); }

void Lock::wake_all() { futex_wake_all(state_); }

void Signal::sleep(std::uint32_t seen) { futex_sleep(state_, seen); }

void Signal::notify_all() {
  // A read-modify-write, so that either this sees the sleeper or the sleeper sees the condition.
  std::uint32_t seen = state_.fetch_add(0);
  // Adding one clears the sleepers bit and counts the wake-up. Losing the race means that another
  // thread has just done so.
  if ((seen & kSleepers) != 0 && state_.compare_exchange_strong(seen, seen + 1))
    futex_wake_all(state_);
}

}  // namespace pmfuse
