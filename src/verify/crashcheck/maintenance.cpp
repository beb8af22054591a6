#include "verify/crashcheck/maintenance.h"

#include <cstring>

#include <fmt/format.h>

#include "core/fs/checksums.h"
#include "core/structures/file_tree.h"
#include "format/superblock.h"
#include "verify/crashcheck/checksum_cases.h"
#include "verify/crashcheck/crash_injector.h"
#include "verify/crashcheck/growth_cases.h"
#include "verify/crashcheck/inspect.h"
#include "verify/crashcheck/mappings.h"
#include "verify/crashcheck/observe.h"
#include "verify/crashcheck/repairs.h"
#include "verify/crashcheck/reshaping.h"
#include "verify/crashcheck/restart_cases.h"
#include "verify/crashcheck/snapshots.h"
#include "verify/crashcheck/standby.h"
#include "verify/fsck/fsck.h"
#include "volume/adopt/adopt.h"
#include "volume/coffer_table.h"
#include "volume/dissolve.h"

namespace pmfuse::crashcheck {
namespace {

Outcome<> expect_tree(RewindableMedium& medium, const Tree& expected) {
  const History history(expected, 0, 0);
  return Contract(history, 0).judge(PMFUSE_TRY(observe_read_only(medium)));
}

Outcome<> check_adopt(const Options& options, RunCounters& counters) {
  const auto adopt = [](Volume& volume, Ino parent) {
    SubtreeUse use;
    return adopt_directory(volume, parent, "d", {}, use).map([](CofferId) {});
  };
  const std::string setup = fmt::format("mkdir /p; mkdir /p/d; {}", kReshapedTree);
  for (const bool is_shared : {false, true})
    PMFUSE_TRY(
        check_reshaping({"adopting a directory", setup, is_shared, adopt}, options, counters));
  return {};
}

class Maintenance {
 public:
  Maintenance(const Options& options, RunCounters& counters)
      : options_(options),
        injector_(options, counters, kPoolBytesMin),
        medium_(injector_.medium()) {}

  Outcome<> check_format() {
    PMFUSE_TRY(injector_.reset(kSmallTree));
    const FormatOptions format{.seed = options_.seed + 1};
    const auto check = [&](bool returned) -> Outcome<> {
      const Outcome<FoundSuperblock> found = find_superblock(medium_);
      if (!found) return returned ? violation(found.error().message) : Outcome<>();
      if (!returned && expect_tree(medium_, injector_.tree())) return {};
      if (PMFUSE_TRY(observe_read_only(medium_)).files.size() != 1)
        return violation("the pool is neither the old one nor an empty one");
      return returned ? expect_no_fsck_errors(medium_, "in a new pool") : Outcome<>();
    };
    return injector_.crash_during(
        "formatting over a pool", [&] { return format_pool(medium_, format); }, check);
  }

  Outcome<> check_status() {
    PMFUSE_TRY(check_clean_mark());
    PMFUSE_TRY(check_shutdown_count());
    return check_damage_mark();
  }

  Outcome<> check_feature() {
    PMFUSE_TRY(injector_.reset(kSmallTree));
    const auto work = [&] {
      return must("turning a feature on", enable_feature(medium_, Feature::kChattr));
    };
    return injector_.crash_during("turning a feature on", work, [&](bool returned) -> Outcome<> {
      PMFUSE_TRY(expect_no_fsck_errors(medium_, "in the image"));
      const bool is_on = PMFUSE_TRY(find_superblock(medium_)).superblock.has(Feature::kChattr);
      if (returned && !(is_on && are_superblocks_alike()))
        return violation("a superblock lacks the feature");
      PMFUSE_TRY(mount_small().and_then(unmount));
      if (!are_superblocks_alike()) return violation("a mount left the superblocks different");
      if (PMFUSE_TRY(find_superblock(medium_)).superblock.has(Feature::kChattr) != is_on)
        return violation("a mount changed the features");
      return expect_tree(medium_, injector_.tree());
    });
  }

  // A lost checksum is only unknown, so no other case can miss one. A new one is flushed with no
  // fence of its own: it is durable at the thread's next fence, which here is the unmount's.
  Outcome<> check_known_sums() {
    PMFUSE_TRY(injector_.reset("create /a; append /a 4200"));
    const auto work = [&]() -> Outcome<> {
      Mount engine = PMFUSE_TRY(mount_small());
      const Ino file = PMFUSE_TRY(must("lookup", engine->lookup(kRootIno, "a"))).ino;
      const std::string data = data_of(1, 0, 20);
      for (const std::uint64_t offset : {0, 4200})
        PMFUSE_TRY(must("writing", engine->write(file, offset, std::as_bytes(std::span(data)))));
      return unmount(std::move(engine));
    };
    return injector_.crash_during("writing and unmounting", work, [&](bool returned) -> Outcome<> {
      if (!returned) return {};
      const Mount engine = PMFUSE_TRY(mount_small());
      const Ino ino = PMFUSE_TRY(must("lookup", engine->lookup(kRootIno, "a"))).ino;
      Call call = PMFUSE_TRY(must("entering", engine->coffers().enter(engine->coffer_of(ino))));
      const Pin file = PMFUSE_TRY(must("pinning", call.pin_file(ino)));
      const WriteLock lock(call, *file);
      if (add_missing_sums(call, *file, {0, kFileBytesMax}) == 0) return {};
      return violation("a page has no checksum");
    });
  }

  // A clone that runs out of space lowers the counts that it has raised. No record does that, yet
  // the clean mark promises exact counts. With checksums the unmount would flush the map anyway.
  Outcome<> check_undone_share() {
    PMFUSE_TRY(injector_.reset("create /a; append /a 4K; create /b; copy /a /b 0 0 4K",
                               /*checksums=*/false));
    const auto work = [&]() -> Outcome<> {
      Mount engine = PMFUSE_TRY(mount_small());
      medium_.act_as(2);
      {
        Call call =
            PMFUSE_TRY(must("entering", engine->coffers().enter(engine->coffer_of(kRootIno))));
        const Pointer page = FileTree(injector_.inode_of("/a")).page(call.fs.view(), 0);
        Transaction(call).draft().share({page.offset(), 1});
      }
      medium_.act_as(1);
      return unmount(std::move(engine));
    };
    return injector_.crash_during("dropping a clone and unmounting", work, [&](bool /*returned*/) {
      return expect_no_fsck_errors(medium_, "in the image");
    });
  }

 private:
  bool are_superblocks_alike() const {
    const Offset backup = backup_superblock_at(medium_.size_bytes());
    return std::memcmp(medium_.bytes_at(0), medium_.bytes_at(backup), sizeof(PmSuperblock)) == 0;
  }

  Outcome<> check_clean_mark() {
    PMFUSE_TRY(injector_.reset(kSmallTree));
    const auto work = [&]() -> Outcome<> { return unmount(PMFUSE_TRY(mount_small())); };
    return injector_.crash_during("mounting and unmounting", work, [&](bool returned) -> Outcome<> {
      if (returned && !PMFUSE_TRY(fsck(medium_)).was_clean)
        return violation("the pool is not clean");
      return expect_tree(medium_, injector_.tree());
    });
  }

  Outcome<> check_shutdown_count() {
    constexpr std::uint64_t kDevice = 7;
    const auto note = [&](std::uint64_t count) {
      return mount_small().map(
          [&](Mount engine) { return engine->note_shutdown_count(kDevice, count); });
    };
    PMFUSE_TRY(injector_.reset(kSmallTree));
    const auto work = [&] { return note(3).map([](std::uint64_t) {}); };
    return injector_.crash_during(
        "noting 3 unsafe shutdowns", work, [&](bool returned) -> Outcome<> {
          const std::uint64_t since = PMFUSE_TRY(note(5));
          if (since == 2 || (since == 0 && !returned)) return {};
          return violation(fmt::format("when there have been 5, {} are reported as new", since));
        });
  }

  Outcome<> check_damage_mark() {
    PMFUSE_TRY(injector_.reset(kSmallTree));
    medium_.zero(injector_.inode_of("/b"), kLineBytes);
    const auto work = [&]() -> Outcome<> {
      if (PMFUSE_TRY(mount_small())->lookup(kRootIno, "b")) return violation("it went unnoticed");
      return {};
    };
    return injector_.crash_during("meeting a wiped inode", work, [&](bool returned) -> Outcome<> {
      if (!returned || !PMFUSE_TRY(fsck(medium_, {.quick = true})).errors.empty()) return {};
      return violation("the pool is not marked as damaged");
    });
  }

  Outcome<Mount> mount_small() { return mount(medium_, {.backlog_records = 16, .cpus = 1}); }

  const Options& options_;
  CrashInjector injector_;
  RewindableMedium& medium_;
};

Outcome<> check_dissolve(const Options& options, RunCounters& counters) {
  const auto dissolve = [](Volume& volume, Ino parent) {
    return dissolve_coffer(volume, parent, "d");
  };
  for (const bool is_shared : {false, true}) {
    // The second parent is not the root coffer, and has never shared a page.
    const std::string setup = fmt::format(
        "{}; coffer /p/d async 0; {}", is_shared ? "coffer /p async 0" : "mkdir /p", kReshapedTree);
    PMFUSE_TRY(
        check_reshaping({"dissolving a coffer", setup, is_shared, dissolve}, options, counters));
  }
  return {};
}

}  // namespace

std::vector<std::string_view> maintenance_names() {
  return {"format",         "status",        "feature",   "known-sums",      "repair",
          "repair-coffers", "repair-online", "mapping",   "mapping-extents", "mapping-shared",
          "mapping-clone",  "map-sums",      "checksums", "snapshot",        "undone-share",
          "standby-pages",  "grow",          "dissolve",  "adopt",           "restart"};
}

Outcome<> check_maintenance(std::string_view name, const Options& options, RunCounters& counters) {
  if (name == "grow") return check_growth(options, counters);
  if (name == "restart") return check_restarts(options, counters);
  if (name == "snapshot") return check_snapshots(options, counters);
  if (name == "standby-pages") return check_standby_pages(options, counters);
  if (name == "dissolve") return check_dissolve(options, counters);
  if (name == "map-sums") return check_map_sums(options, counters);
  if (name == "checksums") return check_conversions(options, counters);
  if (name == "adopt") return check_adopt(options, counters);
  if (name == "repair") return check_repair(options, counters);
  if (name == "repair-coffers") return check_repair_of_coffers(options, counters);
  if (name == "repair-online") return check_online_repair(options, counters);
  if (name == "mapping-clone")
    return check_mappings({.granule_bytes = kPageBytes, .is_shared = false, .is_clone = true},
                          options, counters);
  if (name.starts_with("mapping")) {
    return check_mappings({name == "mapping" ? kPageBytes : kExtentBytes, name == "mapping-shared"},
                          options, counters);
  }
  Maintenance maintenance(options, counters);
  if (name == "known-sums") return maintenance.check_known_sums();
  if (name == "undone-share") return maintenance.check_undone_share();
  if (name == "feature") return maintenance.check_feature();
  return name == "format" ? maintenance.check_format() : maintenance.check_status();
}

}  // namespace pmfuse::crashcheck
