#include "verify/crashcheck/overlap/overlap.h"

#include <fmt/format.h>

#include "base/cpu.h"
#include "verify/crashcheck/images.h"
#include "verify/crashcheck/overlap/actors.h"
#include "verify/crashcheck/scratch_pool.h"
#include "verify/crashcheck/usability_check.h"
#include "verify/fsck/fsck.h"

namespace pmfuse::crashcheck {
namespace {

constexpr ImageBudget kImages{4, 4};
constexpr ImageBudget kImagesInSwitch{kImageShapes, kImageShapes};

Outcome<> check_image(ScratchPool& pool, const Orders& orders, std::size_t event, Rng& rng) {
  RewindableMedium& medium = pool.medium();
  PMFUSE_TRY(expect_no_fsck_errors(medium, "in the image"));
  const Mount engine =
      PMFUSE_TRY(mount(medium, {.backlog_records = 256, .cpus = 1, .atime = AtimeMode::kNever}));
  const Tree tree = PMFUSE_TRY(observe(*engine));
  PMFUSE_TRY(orders.judge(tree, event));
  const History unchanged(tree, 0, 0);
  const Contract contract(unchanged, 0);
  return use_and_empty(*engine, medium, tree, {contract, pool.empty_pool(), false, 0}, rng);
}

// Leaves on the medium what is durable at the end.
Outcome<> cut_power(ScratchPool& pool, const Recording& recording, const Orders& orders,
                    const OverlapOptions& options, OverlapCounts& counts) {
  const Trace& trace = recording.trace;
  CacheModel caches(pool.medium());
  Rng rng(mix(options.seed, "cuts"));
  for (std::size_t event = 0; event <= trace.size(); ++event) {
    if (event != 0) caches.play(trace, event - 1);
    if (!is_crash_point(trace, event)) continue;
    const bool is_end = event == trace.size();
    const bool shares = !is_end && recording.sharers.contains(trace.event(event).thread);
    const bool unshares = !is_end && recording.unsharers.contains(trace.event(event).thread);
    if (!is_end && !shares && !unshares && !rng.one_in(options.cut_one_in)) continue;
    counts.cuts_in_share += shares ? 1 : 0;
    counts.cuts_in_unshare += unshares ? 1 : 0;
    const auto check = [&] {
      ++counts.images;
      return check_image(pool, orders, event, rng);
    };
    const ImageBudget budget = shares || unshares ? kImagesInSwitch : kImages;
    PMFUSE_TRY(within(for_each_image(pool.medium(), caches, budget, rng.next(), check), [&] {
      return fmt::format("The power is cut {}.", describe_point(trace, event));
    }));
  }
  return {};
}

// The mount of an image may reclaim what the run has leaked, so this looks before any mount.
Outcome<> expect_no_leak(RewindableMedium& medium) {
  const FsckReport report = PMFUSE_TRY(fsck(medium));
  if (report.reclaimable_bytes == 0) return {};
  return violation(fmt::format("{} bytes are still leaked after reclaim and the unmount",
                               report.reclaimable_bytes));
}

Outcome<> run_and_check(const OverlapOptions& options, Recording& recording,
                        OverlapCounts& counts) {
  pretend_cpu(0);
  set_clock(0);
  ScratchPool pool(kPoolBytesMin, /*paged=*/false);
  // The flushes and fences of checksums can stand in for one that has been dropped.
  const bool checksums = options.dropped == Site() && options.seed % 3 != 0;
  PMFUSE_TRY(pool.reset(options.seed, kOverlapSetup, /*at_last_epoch=*/false, checksums));
  const Tree end = PMFUSE_TRY([&] {
    Stage stage(pool.medium(), options, recording, counts);
    return perform(stage);
  }());
  const Orders orders = PMFUSE_TRY(Orders::find(pool.tree(), recording.calls, end));
  PMFUSE_TRY(cut_power(pool, recording, orders, options, counts));
  return expect_no_leak(pool.medium());
}

}  // namespace

Outcome<> check_overlap(const OverlapOptions& options, OverlapCounts& counts) {
  Recording recording;
  return within(run_and_check(options, recording, counts), [&] {
    return fmt::format("With seed {}:\n{}", options.seed, describe(recording.calls));
  });
}

}  // namespace pmfuse::crashcheck
