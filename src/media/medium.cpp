#include "media/medium.h"

#include <algorithm>

#include "base/cpu.h"

namespace pmfuse {
namespace {

thread_local MediumCounts by_this_thread;
thread_local MediumCounts at_last_fence;

void add(std::atomic<std::uint64_t>& total, std::uint64_t amount) {
  if (amount != 0) total.fetch_add(amount, std::memory_order_relaxed);
}

}  // namespace

void Medium::read(void* to, Offset offset, std::size_t bytes) const {
  for (std::size_t done = 0; done < bytes; done += kReadPieceBytes) {
    std::memcpy(static_cast<std::byte*>(to) + done, base_ + offset + done,
                std::min(kReadPieceBytes, bytes - done));
  }
  // A fault in the copy must be seen by the caller's next is_lost().
  std::atomic_signal_fence(std::memory_order_seq_cst);
}

void Medium::flush(FlushSite site, Offset offset, std::size_t bytes) {
  if (bytes != 0) by_this_thread.flushed_lines += do_flush(site, offset, bytes);
}

void Medium::stream(FlushSite site, Offset offset, const void* from, std::size_t bytes) {
  if (bytes == 0) return;
  do_stream(site, offset, from, bytes);
  by_this_thread.streamed_bytes += bytes;
}

bool Medium::fence(FenceSite site) {
  ++by_this_thread.fences;
  if (tallied_) {
    Tally& tally = tallies_[current_cpu() % kTallyCount];
    add(tally.flushed_lines, by_this_thread.flushed_lines - at_last_fence.flushed_lines);
    add(tally.streamed_bytes, by_this_thread.streamed_bytes - at_last_fence.streamed_bytes);
    add(tally.fences, by_this_thread.fences - at_last_fence.fences);
  }
  at_last_fence = by_this_thread;
  do_fence(site);
  return !has_failed();
}

void Medium::count_extra_fence() { ++by_this_thread.fences; }

MediumCounts Medium::counts() const {
  MediumCounts sum;
  for (const Tally& tally : tallies_) {
    sum.flushed_lines += tally.flushed_lines.load(std::memory_order_relaxed);
    sum.streamed_bytes += tally.streamed_bytes.load(std::memory_order_relaxed);
    sum.fences += tally.fences.load(std::memory_order_relaxed);
  }
  return sum;
}

MediumCounts Medium::thread_counts() { return by_this_thread; }

}  // namespace pmfuse
