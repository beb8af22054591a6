#include "verify/crashcheck/growth_cases.h"

#include <fmt/format.h>

#include "format/checksum.h"
#include "format/superblock.h"
#include "verify/crashcheck/crash_injector.h"
#include "verify/crashcheck/inspect.h"
#include "verify/crashcheck/observe.h"

namespace pmfuse::crashcheck {
namespace {

// The new words fill the rest of a line of the table, and part of the next.
constexpr std::uint64_t kGrownBytes = 9 * kExtentBytes;

class GrowthCheck {
 public:
  GrowthCheck(const Options& options, RunCounters& counters, std::uint64_t medium_bytes)
      : injector_(options, counters, medium_bytes, kPoolBytesMin) {}

  Outcome<> run() {
    PMFUSE_TRY(injector_.reset(kSmallTree));
    PMFUSE_TRY(injector_.crash_during(
        "growing an unmounted pool", [&] { return grow_pool(medium_, kGrownBytes); },
        [&](bool returned) { return check_image(returned); }));

    PMFUSE_TRY(injector_.reset(kSmallTree));
    PMFUSE_TRY(injector_.crash_during(
        "growing a mounted pool, and using the new space", [&] { return grow_and_use(); },
        [&](bool returned) { return check_use(returned); }));
    PMFUSE_TRY(check_successors(
        "mounting after a killed growth", [&] { std::ignore = grow_pool(medium_, kGrownBytes); },
        [&] { return mount_pool().and_then(unmount); }));
    return check_successors(
        "growing after a killed update",
        [&] { std::ignore = enable_feature(medium_, Feature::kChattr); },
        [&] { return grow_pool(medium_, kGrownBytes); });
  }

 private:
  // A process is killed just before each of its fences, and the next one takes over its caches.
  Outcome<> check_successors(std::string_view what, absl::FunctionRef<void()> victim,
                             absl::FunctionRef<Outcome<>()> successor) {
    bool has_returned = false;
    for (int fences = 0; !has_returned; ++fences) {
      PMFUSE_TRY(injector_.reset(kSmallTree));
      const auto work = [&] {
        has_returned = run_until_killed(victim, fences);
        medium_.act_as(2);
        return successor();
      };
      PMFUSE_TRY(injector_.crash_during(what, work,
                                        [&](bool /*returned*/) { return check_image(false); }));
    }
    return {};
  }

  // True if it returns before it has had that many fences.
  bool run_until_killed(absl::FunctionRef<void()> victim, int fences) {
    struct Killed {};
    medium_.before_fence([&](FenceSite /*site*/) {
      if (fences-- == 0) throw Killed();
    });
    bool has_returned = true;
    try {
      victim();
    } catch (const Killed&) {
      has_returned = false;
    }
    medium_.before_fence({});
    return has_returned;
  }

  Outcome<> grow_and_use() {
    const Mount engine = PMFUSE_TRY(mount_pool());
    PMFUSE_TRY(engine->grow(kGrownBytes));
    PMFUSE_TRY(
        must("making a coffer", engine->admin().create_coffer(kRootIno, "new", 0755, {}, {})));
    return {};
  }

  Outcome<> check_use(bool returned) {
    PMFUSE_TRY(expect_no_fsck_errors(medium_, "in the image"));
    const bool has_coffer = PMFUSE_TRY(observe_read_only(medium_)).find("/new").has_value();
    if (!has_coffer) return returned ? violation("the new coffer is gone") : check_image(false);
    if (PMFUSE_TRY(size_in_image()) != kGrownBytes) return violation("the pool has its old size");
    return {};
  }

  Outcome<> check_image(bool returned) {
    PMFUSE_TRY(expect_no_fsck_errors(medium_, "in the image"));
    const std::uint64_t bytes = PMFUSE_TRY(size_in_image());
    if (bytes != kGrownBytes && (returned || bytes != kPoolBytesMin))
      return violation(fmt::format("the pool has {} bytes", bytes));
    if (returned && has_superblock_at_end_of(kPoolBytesMin))
      return violation("the old backup superblock is still there");

    PMFUSE_TRY(mount_pool().and_then(unmount));
    if (PMFUSE_TRY(size_in_image()) != bytes) return violation("a mount has changed the size");
    if (bytes != kGrownBytes && has_superblock_at_end_of(medium_.size_bytes()))
      return violation("a mount has left a backup superblock beyond the pool");
    PMFUSE_TRY(grow_pool(medium_, kGrownBytes));
    PMFUSE_TRY(expect_no_fsck_errors(medium_, "after growing again"));
    const History history(injector_.tree(), 0, 0);
    return Contract(history, 0).judge(PMFUSE_TRY(observe_read_only(medium_)));
  }

  Outcome<std::uint64_t> size_in_image() const {
    return PMFUSE_TRY(find_superblock(medium_)).superblock.size_bytes;
  }
  bool has_superblock_at_end_of(std::uint64_t bytes) const {
    PmSuperblock copy{};
    medium_.read(&copy, backup_superblock_at(bytes), sizeof copy);
    return copy.magic == kMagic && copy.checksum == superblock_checksum(copy);
  }
  Outcome<Mount> mount_pool() { return mount(medium_, {.backlog_records = 16, .cpus = 1}); }

  CrashInjector injector_;
  RewindableMedium& medium_ = injector_.medium();
};

}  // namespace

Outcome<> check_growth(const Options& options, RunCounters& counters) {
  // Short of the medium's end, only the size in the superblock leads to the backup.
  PMFUSE_TRY(GrowthCheck(options, counters, kGrownBytes + kExtentBytes).run());
  return GrowthCheck(options, counters, kGrownBytes).run();
}

}  // namespace pmfuse::crashcheck
