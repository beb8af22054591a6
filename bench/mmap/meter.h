// What the workloads of pmfuse-mmap share: their sizes, their clock and their output.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <string_view>

namespace pmfuse::bench {

// Throws unless `is_true`. `why_not` is asked only then.
void require(bool is_true, std::string_view what, const char* (*why_not)());
const char* errno_text();

struct Meter {
  struct Timing {
    std::uint64_t operations = 0;
    double seconds = 0;
  };

  // Calls `operation` with 0, 1, 2... until it has run `count` times, or the time is up.
  template <class Operation>
  static Timing time(std::uint64_t count, double seconds_max, const Operation& operation) {
    constexpr std::uint64_t kOperationsPerClockRead = 64;
    const auto start = std::chrono::steady_clock::now();
    Timing timing;
    do {
      const std::uint64_t end = std::min(count, timing.operations + kOperationsPerClockRead);
      while (timing.operations < end) operation(timing.operations++);
      const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
      timing.seconds = elapsed.count();
    } while (timing.operations < count && timing.seconds < seconds_max);
    return timing;
  }

  // For an operation that leaves its data the same size: warms up, runs for `seconds`, and reports.
  template <class Operation>
  void measure(std::string_view name, const Operation& operation) const {
    constexpr auto kEndless = std::numeric_limits<std::uint64_t>::max();
    time(kEndless, seconds / 4, operation);
    report(name, time(kEndless, seconds, operation));
  }

  // Prints a line of JSON like those of pmfuse-bench. The files must still be mapped.
  void report(std::string_view name, Timing timing) const;

  std::string_view workload;
  std::filesystem::path directory;  // Canonical, as the kernel names it.
  std::uint64_t bytes;
  double seconds;
};

}  // namespace pmfuse::bench
