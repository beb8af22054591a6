// One run of one workload on one file system: its sizes, its threads and its stopwatch.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <absl/functional/function_ref.h>

#include "systems/file_system.h"
#include "workloads/histogram.h"

namespace pmfuse::bench {

using Clock = std::chrono::steady_clock;

// `files` and `data_bytes` are totals, which the threads divide among them.
struct Sizes {
  unsigned threads = 1;
  std::uint64_t files = 10'000;
  std::uint64_t data_bytes = 64 << 20;
  std::uint64_t block_bytes = 4096;
  std::uint64_t rounds = 3;
  std::chrono::duration<double> time_limit{1};  // For the phases that run against the clock.
  bool latency = false;                         // Time each call, at the cost of a clock read.
};

// All the phases of a trial that had the same name, summed.
struct Measurement {
  std::string operation;
  std::uint64_t operations = 0;
  std::uint64_t bytes = 0;
  Clock::duration call_time{};   // From the first call to the return of the last.
  Clock::duration drain_time{};  // From then until everything was durable.
  std::optional<Traffic> traffic;
  Histogram latency;
  // For what is not a time. Such a measurement has no operations.
  std::vector<std::pair<std::string, double>> figures;
};

struct Phase {
  std::string operation;
  std::uint64_t steps;  // For each thread.
  bool stops_at_time_limit = false;
  std::uint64_t bytes_per_step = 0;
  std::uint64_t operations_per_step = 1;
  bool times_each_step = false;  // Even without Sizes::latency.
};

inline constexpr std::uint64_t kEndless = UINT64_MAX;

class Trial {
 public:
  using Step = absl::FunctionRef<void(unsigned thread, std::uint64_t index)>;

  // `top` is an empty directory, which the caller removes afterwards.
  Trial(FileSystem& file_system, Handle top, const Sizes& trial_sizes)
      : fs(file_system), directory(top), sizes(trial_sizes) {}

  // Runs `steps` steps on each thread, untimed.
  void prepare(std::uint64_t steps, Step step);
  // Drains the file system, and then times the steps and the drain that follows them.
  void measure(const Phase& phase, Step step);

  std::vector<Measurement> take_measurements() { return std::move(measurements_); }

  FileSystem& fs;
  const Handle directory;
  const Sizes sizes;

 private:
  Measurement& measurement_of(const std::string& operation);

  std::vector<Measurement> measurements_;
};

}  // namespace pmfuse::bench
