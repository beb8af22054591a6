// What the processes in a shared coffer know about one inode: who has it locked, who has it
// pinned, and whether their copies of its attributes are current.
//
// Every hold is a bit that names its holder, and is taken and given up in one instruction. So
// whenever a process dies, the daemon can tell exactly what it had.
#pragma once

#include <atomic>
#include <cstdint>

#include "core/coordination.h"

namespace pmfuse {

// The daemon is client 0.
inline constexpr unsigned kClientsMax = 62;

class alignas(32) InodeEntry {
 public:
  // The lock: a bit for each reading call slot, or the number of the writing one.

  bool try_lock(unsigned slot) {
    std::uint64_t seen = lock_.load(std::memory_order_relaxed) & kSleepers;
    return lock_.compare_exchange_strong(seen, seen | writer(slot), std::memory_order_acquire);
  }
  bool try_lock_shared(unsigned slot) {
    std::uint64_t seen = lock_.load(std::memory_order_relaxed);
    while (!holds_back_readers(seen)) {
      if (lock_.compare_exchange_weak(seen, seen | 1ULL << slot, std::memory_order_acquire))
        return true;
    }
    return false;
  }
  // A bit for each call slot that is reading.
  std::uint32_t readers() const { return static_cast<std::uint32_t>(lock_.load()); }
  // Returns when another try is worth it, and after a few milliseconds in any case.
  void await(bool as_writer);
  void unlock() {
    if ((lock_.exchange(0, std::memory_order_release) & kSleepers) != 0) wake_all();
  }
  void unlock_shared(unsigned slot) {
    const std::uint64_t bit = 1ULL << slot;
    if (lock_.fetch_sub(bit, std::memory_order_release) == (bit | kSleepers)) wake_all();
  }
  // Whatever those call slots hold, a bit for each.
  void break_locks(std::uint32_t slots);

  // Pins: a bit for each client that has references.

  bool pin(unsigned client, PinSource source);
  // Refuses to drop the last pin of what may be an orphan. Its holder must look, and then call
  // retire_orphan() or suspect_orphan(false).
  [[nodiscard]] bool unpin(unsigned client);
  void break_pin(unsigned client);
  // Set before the last name goes, so a kill in between leaves a suspicion and not a leak.
  void suspect_orphan(bool is_suspect);
  bool is_held() const;
  bool is_pinned_by(unsigned client) const { return (pins_.load() >> client & 1) != 0; }
  bool is_pinned_by_a_client() const { return (pins_.load() & ~(kOrphan | kGone | 1)) != 0; }
  bool may_be_orphan() const { return (pins_.load() & kOrphan) != 0; }
  bool is_stray_orphan() const { return pins_.load() == kOrphan; }

  // These two drop the client's pin if it is the only one. A file that still has its name must stay
  // open to pinning, since its remover may die.
  bool retire_orphan(unsigned client) { return replace_pins(1ULL << client | kOrphan, kGone); }
  bool retire_named(unsigned client) { return replace_pins(1ULL << client, 0); }
  // From when an inode is freed until the next one there is complete, only a name can pin it.
  void set_gone() { pins_.store(kGone, std::memory_order_release); }
  void set_born(unsigned client, bool is_orphan) {
    pins_.store(1ULL << client | (is_orphan ? kOrphan : 0), std::memory_order_release);
  }
  // For an inode with a name, whose creator may have died just short of set_born().
  void revive();

  std::atomic<std::uint32_t> version;  // Rises, under the lock, before the attributes change.
  // The kernel holds the inode but caches nothing of it, so clients may change its content.
  std::atomic<bool> is_leased;
  std::atomic<std::uint16_t> client_changes;  // Of its content. It wraps round.
  // The directory to which it was last renamed, or 0. That may have watchers, of which a client
  // that opened the inode earlier knows nothing. It is a hint: the directory may have gone.
  std::atomic<Offset> moved_to;

 private:
  static constexpr int kWriterShift = 32;
  static constexpr std::uint64_t kSleepers = 1ULL << 63;
  static constexpr std::uint64_t kOrphan = 1ULL << kClientsMax;
  static constexpr std::uint64_t kGone = 1ULL << (kClientsMax + 1);

  static constexpr std::uint64_t writer(unsigned slot) {
    return std::uint64_t{slot + 1} << kWriterShift;
  }
  // A writer does, and so does one who sleeps behind other readers.
  static constexpr bool holds_back_readers(std::uint64_t word) {
    return word >> kWriterShift != 0 && word != kSleepers;
  }
  void wake_all();
  bool replace_pins(std::uint64_t expected, std::uint64_t pins) {
    return pins_.compare_exchange_strong(expected, pins);
  }

  std::atomic<std::uint64_t> lock_;
  std::atomic<std::uint64_t> pins_;
};
static_assert(sizeof(InodeEntry) == 32);

}  // namespace pmfuse
