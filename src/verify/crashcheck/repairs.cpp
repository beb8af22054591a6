#include "verify/crashcheck/repairs.h"

#include <sys/stat.h>

#include <fmt/format.h>

#include "format/objects.h"
#include "verify/crashcheck/caller.h"
#include "verify/crashcheck/crash_injector.h"
#include "verify/crashcheck/inspect.h"
#include "verify/crashcheck/observe.h"
#include "verify/fsck/fsck.h"

namespace pmfuse::crashcheck {
namespace {

// /k has a second extent, a neighbour, and a coffer inside it.
constexpr std::string_view kThreeCoffers =
    "create /a; append /a 40; coffer /k async 0; coffer /k/j sync 0; create /k/j/a; append /k/j/a "
    "40;"
    "create /k/a; append /k/a 5000; mkdir /k/d; create /k/d/c; append /k/d/c 40; link /k/d/c /k/c;"
    "mkdir /k/d/e; create /k/d/e/b";

// /b shares two pages with /a, and /c is the last file to have the page that it shared.
constexpr std::string_view kClonedFiles =
    "create /a; append /a 8K; create /b; copy /a /b 0 0 8K; create /d; append /d 4K; create /c;"
    "copy /d /c 0 0 4K; unlink /d";

struct InjectedFault {
  const char* what;
  Offset offset;
  std::uint64_t bytes = kLineBytes;
};

Outcome<> expect_all_mended(const Outcome<FsckReport>& report) {
  if (!report) return violation("a repair fails: " + report.error().message);
  if (report->errors_left.empty()) return {};
  return violation("a repair leaves an error: " + describe(report->errors_left[0]));
}

Outcome<> repair_pool(RewindableMedium& medium) {
  return expect_all_mended(fsck(medium, {.mode = FsckMode::kRepair}));
}

Outcome<> run_on(Volume& engine, std::string_view script) {
  Caller caller(engine);
  for (const Action& action : script_of(script)) {
    PMFUSE_TRY(must(to_string(action), caller.call(action, 0)));
    caller.forget_all();
  }
  return {};
}

Outcome<> repair_coffer(Volume& engine, CofferId id) {
  Outcome<> mended;
  PMFUSE_TRY(
      must("holding a coffer", engine.admin().hold_coffer(id, true, [&](const HeldCoffer& held) {
        const Outcome<FsckReport> report = fsck_coffer(held, {.mode = FsckMode::kRepair});
        mended = expect_all_mended(report);
        return !report || report->modified;
      })));
  return mended;
}

bool has_same_bytes(const File& seen, const File& file, std::uint64_t begin, std::uint64_t end) {
  return seen.size_bytes >= end && seen.content.mismatch(file.content, begin, end) == end;
}

// What a repair puts in lost+found gets a new name, perhaps a new inode, and if the repair is cut
// short, perhaps two inodes. So such a file can be recognised only by its pages.
bool has_pages_of(const Tree& seen, const File& file) {
  for (std::uint64_t begin = 0; begin < file.size_bytes; begin += kPageBytes) {
    const std::uint64_t end = std::min(begin + kPageBytes, file.size_bytes);
    const auto has_it = [&](const auto& other) {
      return has_same_bytes(other.second, file, begin, end);
    };
    if (std::ranges::none_of(seen.files, has_it)) return false;
  }
  return true;
}

Outcome<> expect_same_files(const Tree& seen, const Tree& expected, const Tree& undamaged) {
  for (const auto& [path, id] : expected.paths()) {
    const File& file = expected.files.at(id);
    if (S_ISDIR(file.mode)) continue;
    const File* const found = seen.find(path) == id ? &seen.files.at(id) : nullptr;
    const bool is_in_place = found != nullptr && found->size_bytes == file.size_bytes &&
                             found->xattrs == file.xattrs &&
                             has_same_bytes(*found, file, 0, file.size_bytes);
    if (is_in_place || (undamaged.find(path) != id && has_pages_of(seen, file))) continue;
    return violation(
        fmt::format("{} is lost or changed, though an uninterrupted repair keeps it", path));
  }
  return {};
}

Outcome<std::vector<Finding>> errors_in(RewindableMedium& medium, bool quick) {
  const Outcome<FsckReport> report = fsck(medium, {.quick = quick});
  medium.discard_private();
  if (!report) return violation("fsck fails: " + report.error().message);
  return report->errors;
}

// Half a repair can be worse than none, so the pool must be marked before the repair begins.
Outcome<> expect_marked_or_no_worse(RewindableMedium& medium, const std::vector<Finding>& before) {
  if (!PMFUSE_TRY(errors_in(medium, true)).empty()) return {};
  for (const Finding& error : PMFUSE_TRY(errors_in(medium, false))) {
    if (std::ranges::count(before, error.offset, &Finding::offset) == 0)
      return violation("the pool is not marked as damaged, but has a new error: " +
                       describe(error));
  }
  return {};
}

// `first` is cut short, and `again` finishes the job.
Outcome<> damage_and_repair(CrashInjector& injector, std::string_view setup,
                            std::span<const InjectedFault> faults,
                            absl::FunctionRef<Outcome<>()> first,
                            absl::FunctionRef<Outcome<>()> again) {
  RewindableMedium& medium = injector.medium();
  for (const InjectedFault& fault : faults) {
    const std::string what = fmt::format("repairing {}, which was wiped", fault.what);
    PMFUSE_TRY(injector.reset(setup));
    medium.zero(fault.offset, fault.bytes);
    const RewindableMedium::Checkpoint damaged = medium.save();
    const auto tree_after = [&](absl::FunctionRef<Outcome<>()> repair) -> Outcome<Tree> {
      PMFUSE_TRY(within(repair(), [&] { return fmt::format("While {}:", what); }));
      Outcome<Tree> tree = observe_read_only(medium);
      medium.rewind(damaged);
      return tree;
    };
    const Tree once_returned = PMFUSE_TRY(tree_after(first));
    const Tree at_least = PMFUSE_TRY(tree_after(again));
    const std::vector<Finding> errors = PMFUSE_TRY(errors_in(medium, false));
    const auto check = [&](bool returned) -> Outcome<> {
      PMFUSE_TRY(expect_marked_or_no_worse(medium, errors));
      if (!returned) PMFUSE_TRY(again());
      PMFUSE_TRY(expect_no_fsck_errors(medium, "after a repair"));
      return expect_same_files(PMFUSE_TRY(observe_read_only(medium)),
                               returned ? once_returned : at_least, injector.tree());
    };
    PMFUSE_TRY(injector.crash_during(what, first, check));
  }
  return {};
}

// The faults that a repair can mend from inside /k.
std::vector<InjectedFault> faults_in_coffer(const CrashInjector& injector) {
  const Offset root = injector.inode_of("/k");
  const CofferId id = extent_of(root);
  return {{"a map of /k", map_word_at(injector.inode_of("/k/a"))},
          {"the header of /k", coffer_at(id), offsetof(PmCoffer, gate)},
          {"the inode of /k/d", injector.inode_of("/k/d")},
          {"the inode of /k/a", injector.inode_of("/k/a")},
          {"the root inode of /k", root}};
}

}  // namespace

Outcome<> check_repair(const Options& options, RunCounters& counters) {
  CrashInjector injector(options, counters, kPoolBytesMin);
  PMFUSE_TRY(injector.reset(kSmallTree));
  const InjectedFault faults[] = {
      {"the superblock", 0},
      {"a map", map_word_at(injector.inode_of("/a"))},
      {"the inode of /d", injector.inode_of("/d")},
      {"the inode of /b", injector.inode_of("/b")},
      {"the inode of the root", root_inode_at(root_coffer_of(kPoolBytesMin))},
  };
  const auto repair = [&] { return repair_pool(injector.medium()); };
  PMFUSE_TRY(damage_and_repair(injector, kSmallTree, faults, repair, repair));

  PMFUSE_TRY(injector.reset(kClonedFiles));
  const Offset link = root_link_of(injector.inode_of("/c"));
  const Pointer page(injector.medium().load(link) & kValueMask);
  const InjectedFault of_sharing[] = {
      {"the count of a shared page", map_word_at(page.offset()), 8},
      {"the last link to a shared page", link, 8},
      {"the features of the coffer", features_at(root_coffer_of(kPoolBytesMin)), 8},
  };
  return damage_and_repair(injector, kClonedFiles, of_sharing, repair, repair);
}

Outcome<> check_repair_of_coffers(const Options& options, RunCounters& counters) {
  CrashInjector injector(options, counters, with_extents(3));
  PMFUSE_TRY(injector.reset(kThreeCoffers));
  const CofferId id = extent_of(injector.inode_of("/k"));
  const InjectedFault faults[] = {
      {"the extent table", kExtentTableOffset},
      {"the header of /k", coffer_at(id)},
      {"the gate of /k", injector.medium().load(gate_link_at(id)) & kValueMask},
      {"the root inode of /k", root_inode_at(id)},
  };
  const auto repair = [&] { return repair_pool(injector.medium()); };
  return damage_and_repair(injector, kThreeCoffers, faults, repair, repair);
}

Outcome<> check_online_repair(const Options& options, RunCounters& counters) {
  CrashInjector injector(options, counters, with_extents(3));
  PMFUSE_TRY(injector.reset(kThreeCoffers));
  const CofferId id = extent_of(injector.inode_of("/k"));
  const MountOptions small{.backlog_records = 16, .cpus = 1};
  // A neighbour has records pending throughout. The engine ends with no unmount.
  const auto amid_work = [&]() -> Outcome<> {
    const Mount engine = PMFUSE_TRY(mount(injector.medium(), small));
    PMFUSE_TRY(run_on(*engine, "create /n; append /n 40"));
    PMFUSE_TRY(repair_coffer(*engine, id));
    injector.medium().act_as(2);
    PMFUSE_TRY(run_on(*engine, "create /k/n; append /k/n 40"));
    return must("sync", engine->sync());
  };
  const auto again = [&]() -> Outcome<> {
    const Mount engine = PMFUSE_TRY(mount(injector.medium(), small));
    return repair_coffer(*engine, id);
  };
  return damage_and_repair(injector, kThreeCoffers, faults_in_coffer(injector), amid_work, again);
}

}  // namespace pmfuse::crashcheck
