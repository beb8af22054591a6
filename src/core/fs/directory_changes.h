// The directories that have lately moved, gone, or changed who may search them: what a cache of
// paths must hear of. It is a ring with no lock and no pointer, so processes can share it.
//
// A change is reported before it is made, with the directory and its parent's entry locked. So a
// walk that reads count() first either sees the change, or finds it here afterwards.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace pmfuse {

class DirectoryChanges {
 public:
  std::uint64_t count() const { return count_.load(std::memory_order_acquire); }

  void report(std::uint64_t ino) {
    const std::uint64_t number = count_.fetch_add(1, std::memory_order_acq_rel);
    ring_[number % kRingSize].store(stamp(number) | ino, std::memory_order_release);
  }

  // Any directory may have changed.
  void report_all() { count_.fetch_add(kRingSize + 1, std::memory_order_acq_rel); }

  // Visits the inode numbers of changes [begin, end). Returns false if one is not known, because
  // the ring has come round or its reporter is halfway: any directory may then have changed.
  template <class Visit>
  [[nodiscard]] bool for_each(std::uint64_t begin, std::uint64_t end, const Visit& visit) const {
    if (end - begin > kRingSize) return false;
    for (std::uint64_t number = begin; number < end; ++number) {
      const std::uint64_t word = ring_[number % kRingSize].load(std::memory_order_acquire);
      if ((word & ~kInoMask) != stamp(number)) return false;
      visit(word & kInoMask);
    }
    return true;
  }

 private:
  static constexpr std::uint64_t kRingSize = 256;
  static constexpr int kInoBits = 37;
  static constexpr std::uint64_t kInoMask = (1ULL << kInoBits) - 1;
  static constexpr std::uint64_t stamp(std::uint64_t number) {
    return (number / kRingSize + 1) << kInoBits;
  }

  alignas(64) std::atomic<std::uint64_t> count_{0};
  std::array<std::atomic<std::uint64_t>, kRingSize> ring_{};
};

}  // namespace pmfuse
