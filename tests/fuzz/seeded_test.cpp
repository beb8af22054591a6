// The fuzzer's entry point over seeded inputs, for builds that have no libFuzzer.
// PMFUSE_FUZZ_SEEDS=FIRST:COUNT runs other seeds, and PMFUSE_FUZZ_WHOLE=1 keeps to the pools
// that have whole extents.
#include <unistd.h>

#include <csignal>
#include <random>

#include <fmt/format.h>
#include <gtest/gtest.h>

#include "fuzz/fuzz_target.h"
#include "fuzz/mutations.h"

namespace pmfuse {
namespace {

std::array<char, 80> replay_hint;

void print_replay_hint(int signal) {
  std::ignore = ::write(STDERR_FILENO, replay_hint.data(), std::strlen(replay_hint.data()));
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

// Few inputs would damage nothing but data by chance.
void aim_at_data(std::vector<std::uint8_t>& input) {
  for (std::size_t at = 1; at < input.size(); at += sizeof(Mutation))
    input[at + offsetof(Mutation, family)] = Mutator::kData;
}

TEST(Fuzz, SeededMutations) {
  constexpr unsigned kSecondsPerInputMax = 60;
  std::uint64_t first = 0;
  std::uint64_t count = 600;
  if (const char* seeds = std::getenv("PMFUSE_FUZZ_SEEDS")) {
    char colon = 0;
    ASSERT_TRUE(std::istringstream(seeds) >> first >> colon >> count) << "expected FIRST:COUNT";
  }
  const bool keeps_to_whole = std::getenv("PMFUSE_FUZZ_WHOLE") != nullptr;
  for (const int signal : {SIGABRT, SIGSEGV, SIGBUS, SIGALRM})
    std::signal(signal, print_replay_hint);
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    replay_hint = {};
    fmt::format_to(replay_hint.data(), "replay with PMFUSE_FUZZ_SEEDS={}:1\n", seed);
    std::mt19937_64 random(seed);
    std::vector<std::uint8_t> input(1 + (1 << random() % 4) * sizeof(Mutation));
    for (std::uint8_t& byte : input) byte = static_cast<std::uint8_t>(random());
    if (keeps_to_whole) input[0] = (input[0] & 0xf1) | 6;
    if (seed % 16 == 0) aim_at_data(input);
    ::alarm(kSecondsPerInputMax);
    LLVMFuzzerTestOneInput(input.data(), input.size());
  }
  ::alarm(0);
  if (count < 100) return;
  EXPECT_GT(fuzz_counts.found_damaged, count / 2);
  EXPECT_GT(fuzz_counts.gave_eio, count / 4);
  EXPECT_GT(fuzz_counts.repaired, count / 2);
  EXPECT_TRUE(keeps_to_whole || fuzz_counts.refused_data > count / 100);
}

}  // namespace
}  // namespace pmfuse
