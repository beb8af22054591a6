// Calls of several clients and the daemon that overlap, under a seeded scheduler.
// PMFUSE_OVERLAP_SEEDS=FIRST-LAST runs those seeds, with a power cut at every fence.
#include "verify/crashcheck/overlap/overlap.h"

#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include <gmock/gmock.h>

#include "base/log.h"
#include "verify/crashcheck/crashcheck.h"

namespace pmfuse::crashcheck {
namespace {

using testing::HasSubstr;

// A deadlock or a failed check in the engine aborts the process, and must name its seed too.
Outcome<> run(const OverlapOptions& options, OverlapCounts& counts) {
  static std::string last_words;
  last_words = "aborted with seed " + std::to_string(options.seed) + "\n";
  const auto before = std::signal(SIGABRT, [](int) {
    std::ignore = write(STDERR_FILENO, last_words.data(), last_words.size());
  });
  set_log_sink([](LogLevel /*level*/, std::string_view /*line*/) {});
  Outcome<> outcome = check_overlap(options, counts);
  set_log_sink({});
  std::signal(SIGABRT, before);
  return outcome;
}

// The message of the first seed that fails, or nothing.
std::string first_violation(OverlapOptions options) {
  OverlapCounts counts;
  for (options.seed = 1; options.seed <= 200; ++options.seed) {
    if (const Outcome<> outcome = run(options, counts); !outcome) return outcome.error().message;
  }
  return "";
}

TEST(Overlap, KeepsTheContract) {
  const char* const asked = std::getenv("PMFUSE_OVERLAP_SEEDS");
  std::uint64_t first = 1;
  std::uint64_t last = 60;
  if (asked != nullptr) {
    char* rest = nullptr;
    first = std::strtoull(asked, &rest, 10);
    last = *rest == '-' ? std::strtoull(rest + 1, nullptr, 10) : first;
  }
  OverlapCounts counts;
  for (std::uint64_t seed = first; seed <= last; ++seed) {
    const Outcome<> outcome = run({.seed = seed, .cut_one_in = asked != nullptr ? 1U : 8U}, counts);
    ASSERT_TRUE(outcome) << outcome.error().message
                         << "\nReplay with PMFUSE_OVERLAP_SEEDS=" << seed;
  }
  const std::map<std::string, std::uint64_t> reached = {
      {"overlapping calls", counts.overlapping_calls},
      {"waits for a lock", counts.lock_waits},
      {"kills", counts.kills},
      {"calls sent to the mount", counts.sent_to_mount},
      {"leases", counts.leases},
      {"cuts in a share", counts.cuts_in_share},
      {"cuts in an unshare", counts.cuts_in_unshare}};
  for (const auto& [what, count] : reached) {
    std::printf("%ju %s, ", std::uintmax_t{count}, what.c_str());
    EXPECT_TRUE(asked != nullptr || count >= 20) << "too few " << what;
  }
  std::printf("%ju images\n", std::uintmax_t{counts.images});
  EXPECT_GT(counts.images, 0U);
}

TEST(Overlap, TheSeedDecidesTheRun) {
  const auto digest_of = [](std::uint64_t seed) {
    OverlapCounts counts;
    EXPECT_TRUE(run({.seed = seed, .cut_one_in = 0}, counts));
    return counts.digest;
  };
  for (const std::uint64_t seed : {1, 2, 3}) EXPECT_EQ(digest_of(seed), digest_of(seed));
  EXPECT_NE(digest_of(1), digest_of(2));
}

TEST(Overlap, NoticesALostFence) {
  for (const Site site : {Site(FenceSite::kPrepare), Site(FenceSite::kIntent),
                          Site(FenceSite::kCommit), Site(FenceSite::kUnmarks)}) {
    EXPECT_THAT(first_violation({.dropped = site}), HasSubstr("The power is cut")) << name_of(site);
  }
}

TEST(Overlap, NoticesAClientThatIgnoresHeldInodes) {
  const std::string message =
      first_violation({.cut_one_in = 0, .fault = ClientFault::kIgnoresHeldInodes});
  EXPECT_THAT(message, HasSubstr("With seed "));
  EXPECT_THAT(message, HasSubstr("No order of the calls"));
}

TEST(Overlap, NoticesAClientThatIgnoresLocks) {
  EXPECT_NE(first_violation({.cut_one_in = 0, .fault = ClientFault::kIgnoresLocks}), "");
}

}  // namespace
}  // namespace pmfuse::crashcheck
