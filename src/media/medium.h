// The seam: every store, flush and fence on a pool goes through a Medium.
//
// The hardware model is this. An aligned 8-byte store is atomic. Stores to one cache line reach
// the medium in program order. Any dirty line may reach it at any moment. Only a flush followed
// by a fence, on the same thread, makes sure that it has.
//
// The rest of the code sees the pool only as const bytes, so a store that bypasses the seam does
// not compile. Offsets are trusted here; format/pool.h checks those that come from a pool.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include <absl/functional/function_ref.h>

#include "base/distinct.h"
#include "media/site.h"

namespace pmfuse {

// A position in the pool, in bytes. Unlike an address, it means the same in every mapping.
using Offset = Distinct<struct OffsetTag>;

inline constexpr std::uint64_t kLineBytes = 64;
inline constexpr std::uint64_t kPageBytes = 4096;
inline constexpr std::uint64_t kExtentBytes = 2 << 20;
// A large read is copied in pieces, lest memcpy bypass the caches, which the access-granularity
// study found slower. The 20% that it gained with reads of this size is not to be had here: that
// comes from a smaller buffer, which only the program can choose.
inline constexpr std::uint64_t kReadPieceBytes = 256 << 10;

struct MediumCounts {
  std::uint64_t flushed_lines = 0;
  std::uint64_t streamed_bytes = 0;
  std::uint64_t fences = 0;
};

class Medium {
 public:
  virtual ~Medium() = default;
  Medium(const Medium&) = delete;
  Medium& operator=(const Medium&) = delete;

  std::uint64_t size_bytes() const { return size_bytes_.load(std::memory_order_acquire); }
  // How large it can become while it is in use. Its bytes never move.
  virtual std::uint64_t limit_bytes() const { return size_bytes(); }
  const std::byte* bytes_at(Offset offset) const { return base_ + offset; }

  // Loads and stores. They reach the CPU caches, and make nothing durable.

  std::uint64_t load(Offset offset) const {
    return __atomic_load_n(word_at(offset), __ATOMIC_ACQUIRE);
  }
  void read(void* to, Offset offset, std::size_t bytes) const;

  void store(Offset offset, std::uint64_t word) {
    __atomic_store_n(word_at(offset), word, __ATOMIC_RELEASE);
    stored(offset, sizeof word);
  }
  // Stores `word` if the pool still holds `expected`; otherwise updates `expected`.
  bool compare_and_store(Offset offset, std::uint64_t& expected, std::uint64_t word) {
    const bool done = __atomic_compare_exchange_n(word_at(offset), &expected, word, false,
                                                  __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
    if (done) stored(offset, sizeof word);
    return done;
  }
  // These two may store their bytes in any order.
  void copy(Offset offset, const void* from, std::size_t bytes) {
    std::memcpy(base_ + offset, from, bytes);
    stored(offset, bytes);
  }
  void zero(Offset offset, std::size_t bytes) {
    std::memset(base_ + offset, 0, bytes);
    stored(offset, bytes);
  }

  // Making stores durable. Each takes effect at the calling thread's next fence.

  void flush(FlushSite site, Offset offset, std::size_t bytes);
  // The same for a range, perhaps a large one, where a program may have stored through a mapping of
  // its own. A medium that can tell which lines those are need not flush them all.
  virtual void flush_mapped(Offset offset, std::uint64_t bytes) {
    flush(FlushSite::kMappedData, offset, bytes);
  }
  // Copies and flushes in one pass, with non-temporal stores if the copy is large. A null `from`
  // writes zeros.
  void stream(FlushSite site, Offset offset, const void* from, std::size_t bytes);
  // False if the medium has failed, now or earlier, or if this thread has flushed metadata to a
  // lost page since its last fence. Nothing may then be built on what it has stored. Whoever
  // stores file data or new objects asks is_lost() instead, since that loss may be survivable.
  [[nodiscard]] bool fence(FenceSite site);

  // True where a fence is a system call that writes pages to a disk. Writers then leave their data
  // to the persister, which pays for one call per batch, and flushing the whole pool is cheap.
  bool is_paged() const { return paged_; }

  // Media errors. A bad page is lost, and the rest goes on. Only an error that names no page, such
  // as a failed msync, fails the medium as a whole.

  bool has_failed() const { return failed_.load(std::memory_order_relaxed); }
  // True if part of the range is known to be bad. Ask after reading or storing: an access that
  // meets a bad page yields junk or is dropped, and marks the page.
  bool is_lost(Offset offset, std::uint64_t bytes) const {
    return any_lost_.load(std::memory_order_relaxed) && overlaps_lost(offset, bytes);
  }
  // Touches the range, for a caller that is about to trust it. False if part of it is lost.
  [[nodiscard]] bool probe(Offset offset, std::uint64_t bytes) const;
  // Calls `access` on all of the range that is not lost, at once or in parts. A call that meets a
  // bad page is abandoned in mid-step, so it must own nothing and be safe to repeat. read(),
  // stream() and probe() work this way.
  using Access = absl::FunctionRef<void(Offset, std::uint64_t)>;
  virtual void access_guarded(Offset offset, std::uint64_t bytes, Access access) const {
    access(offset, bytes);
  }

  // Replaces the extent that holds `offset` with a copy that only this process sees, so that a
  // read-only mount can recover. Does nothing the second time. False if memory ran out.
  [[nodiscard]] virtual bool make_private(Offset offset) = 0;

  // What all threads have done up to their last fence. Zeros in a direct client.
  MediumCounts counts() const;
  // What the calling thread has done, on any medium.
  static MediumCounts thread_counts();

 protected:
  struct Traits {
    bool paged = false;
    bool traced = false;  // Call on_store() after every store.
    // Keep counts(). Its atomic additions wait for the flushes ahead of them, which a direct client
    // would pay at every fence for totals that nobody reads.
    bool tallied = true;
    // The smallest part that can go bad by itself.
    std::uint64_t error_unit_bytes = kPageBytes;
  };
  Medium(std::byte* base, std::uint64_t size_bytes, Traits traits)
      : base_(base),
        size_bytes_(size_bytes),
        paged_(traits.paged),
        traced_(traits.traced),
        tallied_(traits.tallied),
        error_unit_bytes_(traits.error_unit_bytes) {}

  std::byte* base() const { return base_; }
  void set_size(std::uint64_t bytes) { size_bytes_ = bytes; }
  // For a fence that do_stream() issues of its own accord.
  static void count_extra_fence();
  // Both are safe in a signal handler.
  void mark_failed() { failed_.store(true); }
  void mark_some_lost() { any_lost_.store(true); }

 private:
  virtual void on_store(Offset /*offset*/, std::size_t /*bytes*/) {}
  // Returns how many lines it flushed: none where the caches are persistent.
  virtual std::uint64_t do_flush(FlushSite site, Offset offset, std::size_t bytes) = 0;
  virtual void do_stream(FlushSite site, Offset offset, const void* from, std::size_t bytes) = 0;
  virtual void do_fence(FenceSite site) = 0;
  virtual bool overlaps_lost(Offset /*offset*/, std::uint64_t /*bytes*/) const { return false; }

  void note_if_lost(FlushSite site, Offset offset, std::size_t bytes) const;
  std::uint64_t* word_at(Offset offset) const {
    return reinterpret_cast<std::uint64_t*>(base_ + offset);
  }
  void stored(Offset offset, std::size_t bytes) {
    if (traced_) [[unlikely]]
      on_store(offset, bytes);
  }

  // Spread over cache lines by CPU, so that counting does not make threads contend.
  struct alignas(kLineBytes) Tally {
    std::atomic<std::uint64_t> flushed_lines{0};
    std::atomic<std::uint64_t> streamed_bytes{0};
    std::atomic<std::uint64_t> fences{0};
  };
  static constexpr unsigned kTallyCount = 16;

  std::byte* const base_;
  std::atomic<std::uint64_t> size_bytes_;
  const bool paged_;
  const bool traced_;
  const bool tallied_;
  const std::uint64_t error_unit_bytes_;
  std::atomic<bool> failed_{false};
  std::atomic<bool> any_lost_{false};
  Tally tallies_[kTallyCount];
};

// How many cache lines a range touches.
constexpr std::uint64_t lines_in(Offset offset, std::uint64_t bytes) {
  return bytes == 0 ? 0 : (offset + bytes - 1) / kLineBytes - offset / kLineBytes + 1;
}

}  // namespace pmfuse
