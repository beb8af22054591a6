// How many direct calls a process is running, kept where other processes can read it. The next
// process to lock a pool uses this to tell a client that is idle from one that may yet store.
//
// The counts are in a System V segment, which needs no descriptor and goes with its process.
#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <cstdint>

namespace pmfuse {

struct CallCounts {
  // This process's. They are its alone until publish().
  static CallCounts& own();
  // Call while the process runs no call, or has published already. `identity` tells this process
  // from any other. Returns the segment's id, or -1 if there is none to be had.
  static int publish(std::uint64_t identity);
  // For the child of a fork.
  static void start_afresh();
  // True if that segment is that process's, and each count was 0 at some moment during this call.
  static bool is_idle(int segment, std::uint64_t identity);

  bool is_any_running() const;

  struct alignas(64) Count {
    std::atomic<int> value{0};
  };
  std::array<Count, 32> by_cpu{};
  std::uint64_t identity = 0;
};

}  // namespace pmfuse
