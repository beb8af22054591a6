// Inode generations, which never repeat. The pool holds a limit above all that were handed out, and
// the persister keeps it far enough ahead that a create does not have to.
#pragma once

#include <atomic>
#include <vector>

#include "format/pool.h"

namespace pmfuse {

class Generations {
 public:
  // `pending_max` is how many creates can wait for the persister.
  Generations(const Pool& pool, std::uint64_t pending_max, unsigned cpus);

  std::uint64_t take();
  // The first of `count`, which is a multiple of `count`, a power of two of at least 16.
  std::uint64_t take_aligned(std::uint64_t count);

  // Raising the limit shares the caller's fence: store_limit(), fence, confirm_limit(). The first
  // returns the limit that it stored and flushed, or 0 if there was room enough.
  std::uint64_t store_limit(FlushSite site);
  void confirm_limit(std::uint64_t limit);
  // At unmount: gives the headroom back, since the kernel compares only 32 bits of a generation.
  // It may be lost, and needs no flush.
  void lower_limit();

 private:
  static constexpr Offset kLimitOffset = generation_limit_at();

  // Each CPU takes this many at a time.
  static constexpr std::uint64_t kChunk = 16;
  struct alignas(kLineBytes) Cpu {
    std::atomic<std::uint64_t> next{0};  // A multiple of kChunk if it has none left.
  };

  Medium& medium_;
  const std::uint64_t headroom_;
  std::vector<Cpu> cpus_;
  alignas(kLineBytes) std::atomic<std::uint64_t> next_;  // The next chunk.
  std::atomic<std::uint64_t> durable_limit_;
};

}  // namespace pmfuse
