#include "base/affinity.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>

namespace pmfuse {
namespace {

// One cpu_set_t is too small for the largest machines, and the kernel then refuses it.
class CpuMask {
 public:
  static constexpr unsigned kCpusMax = 8192;

  CpuMask() = default;
  // Empty if the kernel does not say.
  explicit CpuMask(pid_t thread) { sched_getaffinity(thread, sizeof sets_, sets_.data()); }

  bool has(unsigned cpu) const { return CPU_ISSET_S(cpu, sizeof sets_, sets_.data()); }
  void add(unsigned cpu) { CPU_SET_S(cpu, sizeof sets_, sets_.data()); }
  // The kernel refuses a mask with no usable CPU, and the thread then stays as it was.
  void apply() const { sched_setaffinity(0, sizeof sets_, sets_.data()); }

 private:
  std::array<cpu_set_t, kCpusMax / CPU_SETSIZE> sets_{};
};

}  // namespace

CpuList allowed_cpus() {
  const CpuMask mask(0);
  CpuList cpus;
  for (unsigned cpu = 0; cpu < CpuMask::kCpusMax; ++cpu) {
    if (mask.has(cpu)) cpus.push_back(cpu);
  }
  return cpus;
}

void pin_thread(std::span<const unsigned> cpus) {
  if (cpus.empty()) return;
  // A thread inherits the mask of the one that started it, which may be pinned somewhere else.
  const CpuMask own(0);
  const CpuMask process(getpid());
  CpuMask wanted;
  for (const unsigned cpu : cpus) {
    if (own.has(cpu) || process.has(cpu)) wanted.add(cpu);
  }
  wanted.apply();
}

std::span<const unsigned> cpus_of_worker(std::span<const CpuList> lists, unsigned worker) {
  if (lists.empty()) return {};
  return lists[worker % lists.size()];
}

QueueMap::QueueMap(unsigned queue_count, unsigned worker_count, std::span<const CpuList> lists) {
  constexpr unsigned kNoQueue = ~0U;
  unsigned cpu_end = queue_count;
  for (const CpuList& list : lists) {
    if (!list.empty()) cpu_end = std::max(cpu_end, list.back() + 1);
  }
  queues_.assign(cpu_end, kNoQueue);
  std::vector<unsigned> users(queue_count);
  const auto offer = [&](unsigned cpu, unsigned first, unsigned stride) {
    unsigned& best = queues_[cpu];
    for (unsigned queue = first; queue < queue_count; queue += stride) {
      if (best == kNoQueue || users[queue] < users[best] ||
          (users[queue] == users[best] && queue < best))
        best = queue;
    }
  };
  for (unsigned cpu = 0; cpu < cpu_end; ++cpu) {
    for (unsigned worker = 0; worker < worker_count; ++worker) {
      if (std::ranges::binary_search(cpus_of_worker(lists, worker), cpu))
        offer(cpu, worker, worker_count);
    }
    if (queues_[cpu] != kNoQueue) ++users[queues_[cpu]];
  }
  // The other CPUs come last, so that they take the queues that are left.
  for (unsigned cpu = 0; cpu < cpu_end; ++cpu) {
    if (queues_[cpu] != kNoQueue) continue;
    offer(cpu, 0, 1);
    ++users[queues_[cpu]];
  }
}

}  // namespace pmfuse
