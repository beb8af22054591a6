// Which per-CPU structure a thread uses. The answer is a hint that spreads contention: a thread
// can move at any moment, so each such structure still has its own lock.
#pragma once

#include <sched.h>

#include <cstddef>

namespace pmfuse {

// The CPUs that this machine has, at least 1.
unsigned cpu_count();

// Makes the calling thread appear to run on `cpu`, so that a test or a replay is deterministic.
// A negative number restores the truth.
void pretend_cpu(int cpu);

// Names the calling thread, and keeps the signals that are meant for the program away from it.
void become_background_thread(const char* name);

// Starts fetching lines that are about to be written, so that the stores do not wait in turn.
inline void prefetch_for_store(const void* address, std::size_t bytes) {
  for (std::size_t at = 0; at < bytes; at += 64)
    __builtin_prefetch(static_cast<const char*>(address) + at, 1);
}

// For the body of a spin loop.
inline void relax_cpu() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#endif
}

namespace detail {
inline thread_local int pretended_cpu = -1;
}

inline unsigned current_cpu() {
  return static_cast<unsigned>(detail::pretended_cpu >= 0 ? detail::pretended_cpu : sched_getcpu());
}

}  // namespace pmfuse
