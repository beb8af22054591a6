// The crash checker on the real engine: the contract holds, and the checker can tell when it does
// not.
#include <gmock/gmock.h>

#include "base/cpu.h"
#include "verify/crashcheck/crashcheck.h"

namespace pmfuse::crashcheck {
namespace {

using testing::HasSubstr;

Report must_check(const Options& options) {
  Outcome<Report> report = check(options);
  EXPECT_TRUE(report) << report.error().message;
  return report.value_or(Report{});
}

// The commit modes alternate among the schedules, so an odd share takes both.
TEST(CrashContract, HoldsInAHundredThousandImages) {
  const Report report =
      must_check({.images = kQuickImages, .jobs = cpu_count(), .schedule_one_in = 5});
  ASSERT_FALSE(report.violation) << report.violation->description << "\n"
                                 << report.violation->replay;
  EXPECT_GE(report.counts.distinct_images, kQuickImages);
  EXPECT_GT(report.counts.recoveries_crashed, 0U);
  EXPECT_GT(report.counts.kills, 0U);
  EXPECT_GT(report.counts.clients_killed, 0U);
  std::printf("%ju distinct crash images\n", std::uintmax_t{report.counts.distinct_images});
}

TEST(CrashChecker, NoticesTheLossOfEachFlushAndEachFence) {
  for (const CommitMode mode : kCommitModes) {
    for (const Site site : all_sites()) {
      const Outcome<Report> report = check_without(site, {.commit = mode});
      ASSERT_TRUE(report) << report.error().message;
      EXPECT_TRUE(report->violation)
          << name_of(site) << " is needless or untested with commit=" << pmfuse::name_of(mode);
    }
  }
}

TEST(CrashChecker, AFailureReplays) {
  Options options{.seed = 7, .only = {"pair"}, .dropped = FenceSite::kIntent};
  const std::optional<Violation> first = must_check(options).violation;
  ASSERT_TRUE(first);
  EXPECT_EQ(first->replay,
            "pmfusectl crashcheck --seed 7 --only " + first->case_name + " --drop fence:intent");
  options.only = {first->case_name};
  const std::optional<Violation> again = must_check(options).violation;
  ASSERT_TRUE(again);
  EXPECT_EQ(again->description, first->description);
}

TEST(CrashChecker, TellsWhatWentWrong) {
  const std::optional<Violation> violation =
      must_check({.script = "append /a 1000; fsync /a", .dropped = FenceSite::kStreamedData})
          .violation;
  ASSERT_TRUE(violation);
  EXPECT_THAT(violation->description, HasSubstr("1 append /a 1000"));
  EXPECT_THAT(violation->description, HasSubstr("lost (flushed, not fenced)"));
  EXPECT_THAT(violation->description, HasSubstr("0xa5, the marker"));
}

TEST(CrashChecker, CountsAnImageOnce) {
  const Report once = must_check({.only = {"single/0"}});
  const Report twice = must_check({.jobs = 2, .only = {"single/0", "single/0"}});
  EXPECT_GT(once.counts.distinct_images, 0U);
  EXPECT_EQ(twice.counts.distinct_images, once.counts.distinct_images);
}

TEST(CrashChecker, RefusesWhatItCannotRun) {
  for (const char* name : {"pear", "pair/99999", "scenario/none", "long/x"})
    EXPECT_FALSE(check({.only = {name}})) << name;
  for (const char* script : {"unlink /none", "fsync /none", "persist 1", "rename /d /d/e/d"})
    EXPECT_FALSE(check({.script = script})) << script;
}

}  // namespace
}  // namespace pmfuse::crashcheck
