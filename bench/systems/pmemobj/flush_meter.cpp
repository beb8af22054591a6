#include "systems/pmemobj/flush_meter.h"

#include <dlfcn.h>
#include <libpmem.h>

#include <utility>

#include "base/check.h"
#include "base/cpu.h"

namespace pmfuse::bench {
namespace {

struct alignas(kLineBytes) Tally {
  std::atomic<std::uint64_t> flushed_lines{0};
  std::atomic<std::uint64_t> streamed_bytes{0};
  std::atomic<std::uint64_t> fences{0};
};

Tally tallies[16];
thread_local MediumCounts unfenced;
std::chrono::nanoseconds delay_per_line{0};

template <class Function>
Function* in_libpmem(const char* name) {
  void* address = dlsym(RTLD_NEXT, name);
  PMFUSE_CHECK(address != nullptr);
  return reinterpret_cast<Function*>(address);
}

std::uint64_t delay(const void* at, std::size_t bytes) {
  const std::uint64_t lines = lines_in(reinterpret_cast<std::uintptr_t>(at), bytes);
  if (delay_per_line.count() != 0) {
    using Clock = std::chrono::steady_clock;
    const auto until = Clock::now() + static_cast<std::int64_t>(lines) * delay_per_line;
    while (Clock::now() < until) relax_cpu();
  }
  return lines;
}

void flush(const void* at, std::size_t bytes) {
  static auto* const real = in_libpmem<decltype(pmem_flush)>("pmem_flush");
  real(at, bytes);
  unfenced.flushed_lines += delay(at, bytes);
}

void fence() {
  static auto* const real = in_libpmem<decltype(pmem_drain)>("pmem_drain");
  const auto add = [](std::atomic<std::uint64_t>& total, std::uint64_t amount) {
    if (amount != 0) total.fetch_add(amount, std::memory_order_relaxed);
  };
  Tally& tally = tallies[current_cpu() % std::size(tallies)];
  add(tally.flushed_lines, std::exchange(unfenced.flushed_lines, 0));
  add(tally.streamed_bytes, std::exchange(unfenced.streamed_bytes, 0));
  add(tally.fences, 1);
  real();
}

// libpmem's copies flush without calling pmem_flush. They are told not to fence, so that the fence
// is counted once however the library was linked.
template <class Function, class Source>
void* stream(Function* real, void* to, Source from, std::size_t bytes, unsigned flags) {
  real(to, from, bytes, flags | PMEM_F_MEM_NODRAIN);
  if ((flags & PMEM_F_MEM_NOFLUSH) != 0) return to;
  unfenced.streamed_bytes += bytes;
  delay(to, bytes);
  if ((flags & PMEM_F_MEM_NODRAIN) == 0) fence();
  return to;
}

}  // namespace

void set_libpmem_flush_delay(std::chrono::nanoseconds delay) { delay_per_line = delay; }

MediumCounts libpmem_counts() {
  MediumCounts sum;
  for (const Tally& tally : tallies) {
    sum.flushed_lines += tally.flushed_lines;
    sum.streamed_bytes += tally.streamed_bytes;
    sum.fences += tally.fences;
  }
  return sum;
}

}  // namespace pmfuse::bench

namespace meter = pmfuse::bench;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

[[gnu::visibility("default")]] void pmem_flush(const void* at, std::size_t bytes) {
  meter::flush(at, bytes);
}

[[gnu::visibility("default")]] void pmem_drain() { meter::fence(); }

[[gnu::visibility("default")]] void pmem_persist(const void* at, std::size_t bytes) {
  meter::flush(at, bytes);
  meter::fence();
}

[[gnu::visibility("default")]] void* pmem_memcpy(void* to, const void* from, std::size_t bytes,
                                                 unsigned flags) {
  static auto* const real = meter::in_libpmem<decltype(pmem_memcpy)>("pmem_memcpy");
  return meter::stream(real, to, from, bytes, flags);
}

[[gnu::visibility("default")]] void* pmem_memmove(void* to, const void* from, std::size_t bytes,
                                                  unsigned flags) {
  static auto* const real = meter::in_libpmem<decltype(pmem_memmove)>("pmem_memmove");
  return meter::stream(real, to, from, bytes, flags);
}

[[gnu::visibility("default")]] void* pmem_memset(void* to, int value, std::size_t bytes,
                                                 unsigned flags) {
  static auto* const real = meter::in_libpmem<decltype(pmem_memset)>("pmem_memset");
  return meter::stream(real, to, value, bytes, flags);
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
