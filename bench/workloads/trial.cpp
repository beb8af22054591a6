#include "workloads/trial.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <thread>

namespace pmfuse::bench {
namespace {

// What one thread did. Aligned so that threads share no cache line.
struct alignas(kLineBytes) Lane {
  std::uint64_t steps = 0;
  Clock::time_point start;
  Clock::time_point end;
  Histogram latency;
  std::exception_ptr failure;
};

struct Limits {
  std::uint64_t steps;
  Clock::duration time_limit = Clock::duration::max();
  bool latency = false;
};

void run_lane(const Limits& limits, unsigned thread, Trial::Step step, Lane& lane) {
  // The clock is read about this often, so that it costs a fast step nothing.
  constexpr auto kCheckInterval = std::chrono::microseconds(200);
  std::uint64_t stride = 1;
  Clock::time_point now = lane.start = Clock::now();
  while (lane.steps < limits.steps && now - lane.start < limits.time_limit) {
    stop_if_interrupted();
    const Clock::time_point checked = now;
    const std::uint64_t stop = lane.steps + std::min(stride, limits.steps - lane.steps);
    for (; lane.steps < stop; ++lane.steps) {
      step(thread, lane.steps);
      if (limits.latency) {
        const Clock::time_point before = std::exchange(now, Clock::now());
        lane.latency.add(now - before);
      }
    }
    now = Clock::now();
    if (now - checked < kCheckInterval) stride *= 2;
  }
  lane.end = now;
}

std::vector<Lane> run_lanes(unsigned threads, const Limits& limits, Trial::Step step) {
  std::vector<Lane> lanes(threads);
  std::atomic<unsigned> ready{0};
  const auto run = [&](unsigned thread) {
    // Spinning lets all start together; a sleeper would wake late.
    ++ready;
    while (ready < threads) std::this_thread::yield();
    try {
      run_lane(limits, thread, step, lanes[thread]);
    } catch (...) {
      lanes[thread].failure = std::current_exception();
    }
  };
  std::vector<std::thread> others;
  for (unsigned thread = 1; thread < threads; ++thread) others.emplace_back(run, thread);
  run(0);
  for (std::thread& other : others) other.join();
  for (const Lane& lane : lanes) {
    if (lane.failure) std::rethrow_exception(lane.failure);
  }
  return lanes;
}

void add_difference(Traffic& total, const Traffic& before, const Traffic& after) {
  total.medium.flushed_lines += after.medium.flushed_lines - before.medium.flushed_lines;
  total.medium.streamed_bytes += after.medium.streamed_bytes - before.medium.streamed_bytes;
  total.medium.fences += after.medium.fences - before.medium.fences;
  total.backlog_waits += after.backlog_waits - before.backlog_waits;
}

}  // namespace

void Trial::prepare(std::uint64_t steps, Step step) { run_lanes(sizes.threads, {steps}, step); }

void Trial::measure(const Phase& phase, Step step) {
  Limits limits{.steps = phase.steps, .latency = sizes.latency || phase.times_each_step};
  if (phase.stops_at_time_limit)
    limits.time_limit = std::chrono::ceil<Clock::duration>(sizes.time_limit);

  fs.drain();
  const std::optional<Traffic> before = fs.traffic();
  const std::vector<Lane> lanes = run_lanes(sizes.threads, limits, step);
  fs.drain();
  const Clock::time_point drained = Clock::now();

  Measurement& total = measurement_of(phase.operation);
  Clock::time_point start = lanes[0].start;
  Clock::time_point end = lanes[0].end;
  for (const Lane& lane : lanes) {
    start = std::min(start, lane.start);
    end = std::max(end, lane.end);
    total.operations += lane.steps * phase.operations_per_step;
    total.bytes += lane.steps * phase.bytes_per_step;
    total.latency.merge(lane.latency);
  }
  total.call_time += end - start;
  total.drain_time += drained - end;
  if (const std::optional<Traffic> after = fs.traffic(); before && after) {
    if (!total.traffic) total.traffic.emplace();
    add_difference(*total.traffic, *before, *after);
  }
}

Measurement& Trial::measurement_of(const std::string& operation) {
  for (Measurement& measurement : measurements_) {
    if (measurement.operation == operation) return measurement;
  }
  return measurements_.emplace_back(Measurement{.operation = operation});
}

}  // namespace pmfuse::bench
