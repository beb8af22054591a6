#include "direct/shared/inode_entry.h"

#include "base/bits.h"
#include "base/cpu.h"
#include "base/wait_hook.h"
#include "direct/shared/futex.h"

namespace pmfuse {
namespace {

// A holder persists before it lets go, so a hold lasts a few microseconds.
constexpr int kSharedSpins = 1000;

// Sleepers wait on the upper half of the word, which every wake-up changes.
const void* upper_half(const std::atomic<std::uint64_t>& word) {
  return reinterpret_cast<const std::uint32_t*>(&word) + 1;
}

}  // namespace

void InodeEntry::await(bool as_writer) {
  std::uint64_t seen = 0;
  for (int spins = 0; spins < kSharedSpins; ++spins) {
    seen = lock_.load(std::memory_order_relaxed);
    if (as_writer ? (seen & ~kSleepers) == 0 : !holds_back_readers(seen)) return;
    relax_cpu();
  }
  // Not for long: whoever should wake us may be killed first, and the daemon with it.
  constexpr std::chrono::milliseconds kPatience{10};
  if (lock_.compare_exchange_strong(seen, seen | kSleepers, std::memory_order_relaxed) &&
      !waited_in_hook())
    sleep_on_shared(upper_half(lock_), (seen | kSleepers) >> kWriterShift, kPatience);
}

void InodeEntry::wake_all() {
  lock_.fetch_and(~kSleepers, std::memory_order_relaxed);
  wake_all_on_shared(upper_half(lock_));
}

void InodeEntry::break_locks(std::uint32_t slots) {
  const std::uint64_t seen = lock_.load() & ~kSleepers;
  if (seen == 0) return;
  for_each_bit(slots, [&](unsigned slot) {
    if (seen == writer(slot)) unlock();
    if ((seen >> slot & 1) != 0) unlock_shared(slot);
  });
}

bool InodeEntry::pin(unsigned client, PinSource source) {
  std::uint64_t seen = pins_.load();
  do {
    if ((source != PinSource::kName && (seen & kGone) != 0) ||
        (source == PinSource::kPin && (seen & ~kOrphan) == 0) ||
        (source == PinSource::kOrphan && seen != kOrphan)) {
      return false;
    }
  } while (!pins_.compare_exchange_weak(seen, (seen & ~kGone) | 1ULL << client));
  return true;
}

bool InodeEntry::unpin(unsigned client) {
  std::uint64_t seen = pins_.load(std::memory_order_relaxed);
  do {
    if (seen == (1ULL << client | kOrphan)) return false;
  } while (!pins_.compare_exchange_weak(seen, seen & ~(1ULL << client)));
  return true;
}

void InodeEntry::break_pin(unsigned client) {
  if (is_pinned_by(client)) pins_.fetch_and(~(1ULL << client));
}

void InodeEntry::suspect_orphan(bool is_suspect) {
  if (is_suspect) {
    pins_.fetch_or(kOrphan);
  } else {
    pins_.fetch_and(~kOrphan);
  }
}

bool InodeEntry::is_held() const {
  const std::uint64_t seen = pins_.load();
  return seen != 0 && (seen & kGone) == 0;
}

void InodeEntry::revive() {
  if ((pins_.load() & kGone) != 0) pins_.fetch_and(~kGone);
}

}  // namespace pmfuse
