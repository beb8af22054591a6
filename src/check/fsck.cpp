// Checking and repairing a whole pool, which is not mounted.
#include "check/fsck.h"

#include "check/faults.h"
#include "check/mend.h"
#include "check/pool_survey.h"
#include "format/superblock.h"

namespace pmfuse {
namespace {

std::vector<Finding> superblock_errors(const FoundSuperblock& found) {
  if (!found.primary_is_sound) return {fault::kPrimary.at(0)};
  if (found.backup_is_sound) return {};
  return {fault::kBackup.at(backup_superblock_at(found.superblock.size_bytes))};
}

// Reads the extent table and the coffers' headers. Nothing if they show a sign of damage.
std::optional<FsckReport> check_quickly(const Pool& pool) {
  if (!pool_word_errors(pool).empty()) return std::nullopt;
  FsckReport report{.was_clean = true};
  for (CofferId id = pool.root_coffer(); id < pool.extent_count(); ++id) {
    if (read_word(pool, owner_word_at(id)) != seal(id)) continue;
    Territory territory{pool, id};
    if (territory.is_root()) territory.gate = 0;
    const HomeState state(territory);
    if (!state.errors.empty()) return std::nullopt;
    report.was_clean &= state.is_clean() && (territory.is_root() || recover_gate(pool, id) != 0U);
  }
  return report;
}

// A killed daemon or repair may have left stores that are visible but not durable. The intent slots
// tell of most; these and the maps are the rest, which must be durable before the pool is clean.
void inherit_table(const Pool& pool) {
  Medium& medium = pool.medium();
  const std::uint64_t bytes =
      medium.is_paged() ? pool.superblock().size_bytes : owner_word_at(pool.extent_count());
  medium.flush(FlushSite::kRepair, 0, bytes);
}

FsckReport check_pool(const Pool& pool, const FoundSuperblock& found, const FsckOptions& options) {
  const std::vector<Finding> bad_copies = superblock_errors(found);
  if (options.quick && bad_copies.empty()) {
    if (std::optional<FsckReport> report = check_quickly(pool)) return *std::move(report);
  }
  const auto obstacle = [&](const std::vector<Finding>& errors) {
    const bool has_bad_blocks = pool.medium().is_lost(0, pool.superblock().size_bytes);
    return obstacle_to_repair(pool, has_bad_blocks, options.mode, errors);
  };

  PoolSurvey scope(pool, options, options.mode != FsckMode::kCheck && !obstacle({}));
  scope.survey();
  FsckReport report = scope.report();
  report.errors.insert(report.errors.begin(), bad_copies.begin(), bad_copies.end());
  report.errors_left = report.errors;
  report.reclaimable_bytes += scope.abandoned_extents() * kExtentBytes;
  report.was_clean &= scope.abandoned_extents() == 0;
  if (report.errors.empty() && report.was_clean) return report;
  if (const std::optional<std::string> reason = obstacle(report.errors)) {
    if (!report.errors.empty()) report.advice = *reason;
    return report;
  }
  if (options.mode == FsckMode::kCheck) return report;

  for (const Finding& copy : bad_copies) {
    Editor editor(scope, scope.coffers().front());
    editor.write(copy.offset, &found.superblock, sizeof found.superblock);
    editor.fence();
  }
  inherit_table(pool);
  repair(scope, report);
  return report;
}

}  // namespace

Outcome<FsckReport> fsck(Medium& medium, const FsckOptions& options) {
  const FoundSuperblock found = PMFUSE_TRY(find_superblock(medium));
  try {
    FsckReport report = check_pool(Pool(medium, found.superblock), found, options);
    report.total_bytes = found.superblock.size_bytes;
    return report;
  } catch (const Damage& damage) {
    return problem(EIO, std::string(damage.what) + "; check the device, and run fsck.pmfuse again");
  }
}

}  // namespace pmfuse
