#include "crashcheck/maintenance.h"

#include <fmt/core.h>

#include "check/fsck.h"
#include "crashcheck/inspect.h"
#include "crashcheck/interrupter.h"
#include "crashcheck/observe.h"
#include "crashcheck/repairs.h"
#include "format/superblock.h"

namespace pmfuse::crashcheck {
namespace {

Outcome<> expect_tree(RewindableMedium& medium, const Tree& expected) {
  const History history(expected, 0, 0);
  return Contract(history, 0).judge(PMFUSE_TRY(observe_read_only(medium)));
}

class Maintenance {
 public:
  Maintenance(const Options& options, Ledger& ledger)
      : options_(options), cutter_(options, ledger, kPoolBytesMin), medium_(cutter_.medium()) {}

  Outcome<> check_format() {
    PMFUSE_TRY(cutter_.reset(kSmallTree));
    const FormatOptions format{.seed = options_.seed + 1};
    const auto check = [&](bool returned) -> Outcome<> {
      const Outcome<FoundSuperblock> found = find_superblock(medium_);
      if (!found) return returned ? violation(found.error().message) : Outcome<>();
      if (!returned && expect_tree(medium_, cutter_.tree())) return {};
      if (PMFUSE_TRY(observe_read_only(medium_)).files.size() != 1)
        return violation("the pool is neither the old one nor an empty one");
      return returned ? expect_no_fsck_errors(medium_, "in a new pool") : Outcome<>();
    };
    return cutter_.interrupt(
        "formatting over a pool", [&] { return format_pool(medium_, format); }, check);
  }

  Outcome<> check_status() {
    PMFUSE_TRY(check_clean_mark());
    PMFUSE_TRY(check_shutdown_count());
    return check_damage_mark();
  }

 private:
  Outcome<> check_clean_mark() {
    PMFUSE_TRY(cutter_.reset(kSmallTree));
    const auto work = [&]() -> Outcome<> { return unmount(PMFUSE_TRY(mount_small())); };
    return cutter_.interrupt("mounting and unmounting", work, [&](bool returned) -> Outcome<> {
      if (returned && !PMFUSE_TRY(fsck(medium_)).was_clean)
        return violation("the pool is not clean");
      return expect_tree(medium_, cutter_.tree());
    });
  }

  Outcome<> check_shutdown_count() {
    constexpr std::uint64_t kDevice = 7;
    const auto note = [&](std::uint64_t count) {
      return mount_small().map(
          [&](Mount engine) { return engine->note_shutdown_count(kDevice, count); });
    };
    PMFUSE_TRY(cutter_.reset(kSmallTree));
    const auto work = [&] { return note(3).map([](std::uint64_t) {}); };
    return cutter_.interrupt("noting 3 unsafe shutdowns", work, [&](bool returned) -> Outcome<> {
      const std::uint64_t since = PMFUSE_TRY(note(5));
      if (since == 2 || (since == 0 && !returned)) return {};
      return violation(fmt::format("when there have been 5, {} are reported as new", since));
    });
  }

  Outcome<> check_damage_mark() {
    PMFUSE_TRY(cutter_.reset(kSmallTree));
    medium_.zero(cutter_.inode_of("/b"), kLineBytes);
    const auto work = [&]() -> Outcome<> {
      if (PMFUSE_TRY(mount_small())->lookup(kRootIno, "b")) return violation("it went unnoticed");
      return {};
    };
    return cutter_.interrupt("meeting a wiped inode", work, [&](bool returned) -> Outcome<> {
      if (!returned || !PMFUSE_TRY(fsck(medium_, {.quick = true})).errors.empty()) return {};
      return violation("the pool is not marked as damaged");
    });
  }

  Outcome<Mount> mount_small() { return mount(medium_, {.backlog_records = 16, .cpus = 1}); }

  const Options& options_;
  Interrupter cutter_;
  RewindableMedium& medium_;
};

}  // namespace

std::vector<std::string_view> maintenance_names() {
  return {"format", "status", "repair", "repair-coffers", "repair-online"};
}

Outcome<> check_maintenance(std::string_view name, const Options& options, Ledger& ledger) {
  if (name == "repair") return check_repair(options, ledger);
  if (name == "repair-coffers") return check_repair_of_coffers(options, ledger);
  if (name == "repair-online") return check_online_repair(options, ledger);
  Maintenance maintenance(options, ledger);
  return name == "format" ? maintenance.check_format() : maintenance.check_status();
}

}  // namespace pmfuse::crashcheck
