// Keeps background workers on chosen CPUs, and sends the work of each CPU to a worker that runs
// there.
#pragma once

#include <span>
#include <vector>

namespace pmfuse {

// CPU numbers, rising. There may be gaps.
using CpuList = std::vector<unsigned>;

// Where the calling thread may run.
CpuList allowed_cpus();

// Keeps the calling thread on those of `cpus` that it, or its process, may use already. Does
// nothing if there are none.
void pin_thread(std::span<const unsigned> cpus);

// The workers take the lists in turn. With no list, a worker has no CPUs of its own.
std::span<const unsigned> cpus_of_worker(std::span<const CpuList> lists, unsigned worker);

// Which queue each CPU fills, where worker i of n empties the queues i, i + n, ...
class QueueMap {
 public:
  // A CPU gets a queue of a worker that has that CPU, or else of any worker. Within that rule, as
  // few CPUs as possible share a queue.
  QueueMap(unsigned queue_count, unsigned worker_count, std::span<const CpuList> lists);

  unsigned queue_of(unsigned cpu) const {
    return queues_[cpu % static_cast<unsigned>(queues_.size())];
  }

 private:
  std::vector<unsigned> queues_;
};

}  // namespace pmfuse
