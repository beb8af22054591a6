// The engine's locks. Each is one word with no pointer in it, so a lock can sit in every cached
// inode, or in memory that processes share. They spin briefly and then sleep on a futex.
#pragma once

#include <atomic>
#include <cstdint>

namespace pmfuse {

// One writer or many readers. A waiting writer holds back new readers, so it must not be taken
// twice by one thread, even shared. Works with std::scoped_lock and std::shared_lock.
class Lock {
 public:
  bool try_lock() {
    std::uint32_t expected = 0;
    return state_.compare_exchange_strong(expected, kWriter, std::memory_order_acquire);
  }
  void lock() {
    if (!try_lock()) lock_slowly();
  }
  // A plain store, since an atomic exchange would wait for all the holder's stores to finish. One
  // who starts to sleep between the load and the store is missed, and wakes by a timeout.
  void unlock() {
    const std::uint32_t seen = state_.load(std::memory_order_relaxed);
    state_.store(0, std::memory_order_release);
    if ((seen & kSleepers) != 0) wake_all();
  }

  // Fails only for a writer, who holds the lock or is waiting for it.
  bool try_lock_shared() {
    std::uint32_t seen = state_.load(std::memory_order_relaxed);
    while (seen <= kReaders) {
      if (state_.compare_exchange_weak(seen, seen + 1, std::memory_order_acquire)) return true;
    }
    return false;
  }
  void lock_shared() {
    if (!try_lock_shared()) lock_shared_slowly();
  }
  void unlock_shared() {
    // Among readers, only a writer sets kSleepers. It stays set, so that the writer goes next.
    if (state_.fetch_sub(1, std::memory_order_release) == (kSleepers | 1)) wake_all();
  }

 private:
  static constexpr std::uint32_t kWriter = 1U << 31;
  static constexpr std::uint32_t kSleepers = 1U << 30;
  static constexpr std::uint32_t kReaders = kSleepers - 1;

  void lock_slowly();
  void lock_shared_slowly();
  void wake_all();

  std::atomic<std::uint32_t> state_{0};
};

// Lets threads sleep until a condition that they can test without a lock comes true.
class Signal {
 public:
  template <class Condition>
  void wait_until(const Condition& condition) {
    while (!condition()) {
      const std::uint32_t seen = state_.fetch_or(kSleepers) | kSleepers;
      if (!condition()) sleep(seen);
    }
  }
  // Call after making a condition true.
  void notify_all();

 private:
  static constexpr std::uint32_t kSleepers = 1;
  void sleep(std::uint32_t seen);

  std::atomic<std::uint32_t> state_{0};  // A count of wake-ups, above the sleepers bit.
};

}  // namespace pmfuse
