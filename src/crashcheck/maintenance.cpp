#include "crashcheck/maintenance.h"

#include <sys/stat.h>

#include <fmt/core.h>

#include "base/cpu.h"
#include "check/fsck.h"
#include "crashcheck/inspect.h"
#include "crashcheck/observe.h"
#include "crashcheck/rig.h"
#include "format/superblock.h"

namespace pmfuse::crashcheck {
namespace {

Outcome<> expect_tree(RewindableMedium& medium, const Tree& expected) {
  const History history(expected, 0, 0);
  return Contract(history, 0).judge(PMFUSE_TRY(observe_read_only(medium)));
}

Outcome<> repair(RewindableMedium& medium) {
  const FsckReport report = PMFUSE_TRY(fsck(medium, {.mode = FsckMode::kRepair}));
  if (report.errors_left.empty()) return {};
  return violation("a repair leaves an error: " + describe(report.errors_left[0]));
}

// A repair makes new directories, so only what is not one can be compared between two repairs.
Outcome<> expect_same_files(const Tree& seen, const Tree& expected) {
  for (const auto& [id, file] : expected.files) {
    if (S_ISDIR(file.mode)) continue;
    const auto found = seen.files.find(id);
    if (found == seen.files.end() || found->second.size_bytes != file.size_bytes ||
        found->second.xattrs != file.xattrs ||
        found->second.content.mismatch(file.content, 0, file.size_bytes) != file.size_bytes) {
      return violation(fmt::format("{} is lost or changed, though an uninterrupted repair keeps it",
                                   *expected.path_of(id)));
    }
  }
  return {};
}

class Maintenance {
 public:
  Maintenance(const Options& options, Ledger& ledger)
      : options_(options), ledger_(ledger), rig_(kPoolBytesMin, false), medium_(rig_.medium()) {}

  Outcome<> check_format() {
    PMFUSE_TRY(reset());
    const FormatOptions format{.seed = options_.seed + 1};
    const auto check = [&](bool returned) -> Outcome<> {
      const Outcome<FoundSuperblock> found = find_superblock(medium_);
      if (!found) return returned ? violation(found.error().message) : Outcome<>();
      if (!returned && expect_tree(medium_, rig_.tree())) return {};
      if (PMFUSE_TRY(observe_read_only(medium_)).files.size() != 1)
        return violation("the pool is neither the old one nor an empty one");
      return returned ? expect_no_fsck_errors(medium_, "in a new pool") : Outcome<>();
    };
    return interrupt(
        "formatting over a pool", [&] { return format_pool(medium_, format); }, check);
  }

  Outcome<> check_status() {
    PMFUSE_TRY(check_clean_mark());
    PMFUSE_TRY(check_shutdown_count());
    return check_damage_mark();
  }

  Outcome<> check_repair() {
    const std::pair<const char*, std::function<Offset()>> wounds[] = {
        {"the superblock", [] { return Offset{0}; }},
        {"a map", [&] { return map_word_at(inode_of("/a")); }},
        {"the inode of /d", [&] { return inode_of("/d"); }},
        {"the inode of /b", [&] { return inode_of("/b"); }},
        {"the inode of the root", [] { return root_inode_at(root_coffer_of(kPoolBytesMin)); }},
    };
    for (const auto& [what, offset] : wounds) {
      PMFUSE_TRY(reset());
      medium_.zero(offset(), kLineBytes);
      const RewindableMedium::Checkpoint damaged = medium_.save();
      PMFUSE_TRY(repair(medium_));
      const Tree repaired = PMFUSE_TRY(observe_read_only(medium_));
      medium_.rewind(damaged);
      const auto check = [&](bool returned) -> Outcome<> {
        if (!returned) PMFUSE_TRY(repair(medium_));
        PMFUSE_TRY(expect_no_fsck_errors(medium_, "after a repair"));
        return expect_same_files(PMFUSE_TRY(observe_read_only(medium_)), repaired);
      };
      PMFUSE_TRY(interrupt(
          fmt::format("repairing a wiped line of {}", what), [&] { return repair(medium_); },
          check));
    }
    return {};
  }

 private:
  Outcome<> check_clean_mark() {
    PMFUSE_TRY(reset());
    const auto work = [&]() -> Outcome<> { return unmount(PMFUSE_TRY(mount_small())); };
    return interrupt("mounting and unmounting", work, [&](bool returned) -> Outcome<> {
      if (returned && !PMFUSE_TRY(fsck(medium_)).was_clean)
        return violation("the pool is not clean");
      return expect_tree(medium_, rig_.tree());
    });
  }

  Outcome<> check_shutdown_count() {
    constexpr std::uint64_t kDevice = 7;
    const auto note = [&](std::uint64_t count) {
      return mount_small().map(
          [&](Mount engine) { return engine->note_shutdown_count(kDevice, count); });
    };
    PMFUSE_TRY(reset());
    const auto work = [&] { return note(3).map([](std::uint64_t) {}); };
    return interrupt("noting 3 unsafe shutdowns", work, [&](bool returned) -> Outcome<> {
      const std::uint64_t since = PMFUSE_TRY(note(5));
      if (since == 2 || (since == 0 && !returned)) return {};
      return violation(fmt::format("when there have been 5, {} are reported as new", since));
    });
  }

  Outcome<> check_damage_mark() {
    PMFUSE_TRY(reset());
    medium_.zero(inode_of("/b"), kLineBytes);
    const auto work = [&]() -> Outcome<> {
      if (PMFUSE_TRY(mount_small())->lookup(kRootIno, "b")) return violation("it went unnoticed");
      return {};
    };
    return interrupt("meeting a wiped inode", work, [&](bool returned) -> Outcome<> {
      if (!returned || !PMFUSE_TRY(fsck(medium_, {.quick = true})).errors.empty()) return {};
      return violation("the pool is not marked as damaged");
    });
  }

  // Traces `work`, and checks the images of a power cut during it and after it has returned.
  Outcome<> interrupt(std::string_view what, absl::FunctionRef<Outcome<>()> work,
                      absl::FunctionRef<Outcome<>(bool returned)> check) {
    const RewindableMedium::Checkpoint start = medium_.save();
    Trace trace;
    trace.record(medium_);
    const Outcome<> done = work();
    medium_.observe({});
    PMFUSE_TRY(within(done, [&] { return fmt::format("While {}:", what); }));
    medium_.rewind(start);
    ++ledger_.workloads;

    const ImageBudget budget = options_.soak ? ImageBudget{1024, 700} : ImageBudget{32, 28};
    CacheModel caches(medium_);
    for (std::size_t event = 0;; caches.play(trace, event++)) {
      if (!is_crash_point(trace, event)) continue;
      ++ledger_.crash_points;
      const auto check_image = [&] {
        ledger_.add_image(medium_.save().content_hash);
        return check(event == trace.size());
      };
      PMFUSE_TRY(within(
          for_each_image(medium_, caches, budget, mix(options_.seed, event), check_image), [&] {
            return fmt::format("While {}, the power is cut {}.", what,
                               describe_point(trace, event));
          }));
      if (event == trace.size()) return {};
    }
  }

  Outcome<> reset() {
    PMFUSE_TRY(rig_.reset(options_.seed, kSmallTree));
    medium_.drop(options_.dropped);
    medium_.act_as(1);
    pretend_cpu(0);
    return {};
  }

  Outcome<Mount> mount_small() { return mount(medium_, {.backlog_records = 16, .cpus = 1}); }

  Offset inode_of(std::string_view path) const {
    return rig_.tree().files.at(*rig_.tree().find(path)).reported.ino * kInodeBytes;
  }

  const Options& options_;
  Ledger& ledger_;
  Rig rig_;
  RewindableMedium& medium_;
};

}  // namespace

std::vector<std::string_view> maintenance_names() { return {"format", "status", "repair"}; }

Outcome<> check_maintenance(std::string_view name, const Options& options, Ledger& ledger) {
  Maintenance maintenance(options, ledger);
  if (name == "format") return maintenance.check_format();
  return name == "status" ? maintenance.check_status() : maintenance.check_repair();
}

}  // namespace pmfuse::crashcheck
