// The fuzzer's entry point. The input is a byte of choices followed by Mutations. The target aborts
// if the engine or fsck breaks a promise about the damaged pool.
#pragma once

#include <cstddef>
#include <cstdint>

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size);

namespace pmfuse {

// How far the inputs have got, which shows whether the mutations reach anything.
struct FuzzCounts {
  std::uint64_t found_damaged = 0;
  std::uint64_t gave_eio = 0;
  std::uint64_t repaired = 0;
  std::uint64_t refused_data = 0;  // Files, in pools with no other damage.
};
inline FuzzCounts fuzz_counts;

}  // namespace pmfuse
