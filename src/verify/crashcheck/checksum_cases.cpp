#include "verify/crashcheck/checksum_cases.h"

#include "verify/crashcheck/crash_injector.h"
#include "verify/crashcheck/inspect.h"
#include "verify/crashcheck/observe.h"
#include "volume/coffer_table.h"
#include "volume/reclaim/reclaim_thread.h"
#include "volume/scrub/conversion.h"
#include "volume/scrub/scrub.h"

namespace pmfuse::crashcheck {
namespace {

// Inline data, a file of one page, and a file with a node.
constexpr std::string_view kSummedFiles =
    "create /a; append /a 50; create /b; append /b 3000; create /c; append /c 22000";
constexpr std::array<std::string_view, 3> kSummedNames = {"a", "b", "c"};

Outcome<Mount> mount_for_sums(Medium& medium) {
  return mount(medium, {.backlog_records = 16, .cpus = 1, .atime = AtimeMode::kNever});
}

// Returns how many sums were missing.
Outcome<std::uint64_t> expect_clean_scrub(Volume& volume) {
  WalkProgress progress;
  Scrub scrub(volume, progress);
  PMFUSE_TRY(must("a scrub", scrub.run()));
  const ScrubReport report = scrub.report();
  if (report.findings.empty()) return report.added_sums;
  return violation(fmt::format("a scrub reports damage: {}", report.findings[0].damage.what));
}

Outcome<> set_checksums(Volume& volume, bool is_on) {
  const CofferId id = volume.coffer_of(kRootIno);
  PMFUSE_TRY(must("setting checksums", volume.admin().set_coffer(id, {.checksums = is_on})));
  WalkProgress progress;
  return must("converting the files", convert_files(volume, id, progress));
}

// Changes bytes in place, which a sum that has been left behind would then disagree with.
Outcome<> overwrite_summed_files(Volume& volume) {
  const std::string byte = "\xff";
  for (const std::string_view name : kSummedNames) {
    const Stat file = PMFUSE_TRY(must("lookup", volume.lookup(kRootIno, name)));
    for (std::uint64_t at = 0; at < file.size_bytes; at += kPageBytes)
      PMFUSE_TRY(must("write", volume.write(file.ino, at, std::as_bytes(std::span(byte)))));
    volume.forget(file.ino);
  }
  return {};
}

// Of the header and the flags. A new sum needs no fence, since an unknown one is no error.
bool has_setting_throughout(const CrashInjector& injector, const Pool& pool, bool is_on) {
  return pool.coffer_has(Feature::kChecksums) == is_on &&
         std::ranges::all_of(kSummedNames, [&](std::string_view name) {
           const Offset inode = injector.inode_of(fmt::format("/{}", name));
           return pool.inode(inode).twin.attributes.is_checked() == is_on;
         });
}

Outcome<> check_conversion_to(CrashInjector& injector, bool is_on) {
  RewindableMedium& medium = injector.medium();
  PMFUSE_TRY(injector.reset(kSummedFiles));
  Mount volume = PMFUSE_TRY(mount_for_sums(medium));
  if (is_on) {
    PMFUSE_TRY(set_checksums(*volume, false));
    PMFUSE_TRY(must("sync", volume->sync()));
  }
  const auto work = [&]() -> Outcome<> {
    const Mount converted = std::move(volume);
    if (is_on) PMFUSE_TRY(overwrite_summed_files(*converted));
    return set_checksums(*converted, is_on);
  };
  const auto check = [&](bool returned) -> Outcome<> {
    PMFUSE_TRY(expect_no_fsck_errors(medium, "in the image"));
    const Mount next = PMFUSE_TRY(mount_for_sums(medium));
    if (returned && !has_setting_throughout(injector, next->coffers().pool, is_on))
      return violation("the conversion has returned, and is not durable");
    PMFUSE_TRY(expect_clean_scrub(*next));
    PMFUSE_TRY(overwrite_summed_files(*next));
    PMFUSE_TRY(set_checksums(*next, true));
    if (PMFUSE_TRY(expect_clean_scrub(*next)) != 0)
      return violation("a second conversion has not finished the first");
    return {};
  };
  return injector.crash_during(is_on ? "turning checksums on" : "turning checksums off", work,
                               check);
}

}  // namespace

Outcome<> check_map_sums(const Options& options, RunCounters& counters) {
  CrashInjector injector(options, counters, kPoolBytesMin);
  RewindableMedium& medium = injector.medium();
  PMFUSE_TRY(injector.reset(kSummedFiles));
  const auto work = [&]() -> Outcome<> {
    Mount volume = PMFUSE_TRY(mount_for_sums(medium));
    PMFUSE_TRY(must("unlink", volume->unlink(kRootIno, "c")));
    return unmount(std::move(volume));
  };
  const auto check = [&](bool returned) -> Outcome<> {
    const Offset map = root_coffer_of(medium.size_bytes()) * kExtentBytes;
    if (returned && (medium.load(map) & kMapSumMask) == 0)
      return violation("the pool is unmounted, and its map has no checksum");
    // A stale sum must not come back to life when reclaim has ended, or at the next clean mark.
    for (int mounts = 0; mounts < 2; ++mounts) {
      Mount volume = PMFUSE_TRY(mount_for_sums(medium));
      ReclaimThread(*volume).finish();
      PMFUSE_TRY(expect_clean_scrub(*volume));
      PMFUSE_TRY(unmount(std::move(volume)));
    }
    return {};
  };
  return injector.crash_during("changing a map and unmounting", work, check);
}

Outcome<> check_conversions(const Options& options, RunCounters& counters) {
  CrashInjector injector(options, counters, kPoolBytesMin);
  PMFUSE_TRY(check_conversion_to(injector, false));
  return check_conversion_to(injector, true);
}

}  // namespace pmfuse::crashcheck
