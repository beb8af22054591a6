// A clock that is as quick to read as a variable, and moves on every few milliseconds.
#pragma once

#include <chrono>
#include <ctime>

namespace pmfuse {

inline std::chrono::nanoseconds coarse_now() {
  timespec now{};
  ::clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

}  // namespace pmfuse
