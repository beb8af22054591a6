// Counts and delays what libpmemobj flushes, by the same rules as MappedMedium.
//
// libpmemobj has no hook for this, but it does all its flushing through libpmem. This program
// defines those entry points itself, and the dynamic linker prefers them to the library's.
#pragma once

#include <chrono>

#include "media/medium.h"

namespace pmfuse::bench {

// Spins this long for each line flushed or copied. Set it while no pool is open.
void set_libpmem_flush_delay(std::chrono::nanoseconds delay);

// What all threads have done up to their last fence.
MediumCounts libpmem_counts();

}  // namespace pmfuse::bench
