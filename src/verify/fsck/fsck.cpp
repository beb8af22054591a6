// Checking and repairing a whole pool, which is not mounted.
#include "verify/fsck/fsck.h"

#include "format/dissolve.h"
#include "format/superblock.h"
#include "verify/fsck/checking/faults.h"
#include "verify/fsck/pool_target.h"
#include "verify/fsck/reading/correction.h"

namespace pmfuse {
namespace {

std::vector<Finding> superblock_errors(const Medium& medium, const FoundSuperblock& found) {
  if (found.primary_is_sound && found.backup_is_sound) return {};
  const Offset offset =
      found.primary_is_sound ? backup_superblock_at(found.superblock.size_bytes) : Offset{};
  if (medium.is_lost(offset, sizeof(PmSuperblock))) return {fault::kUnreadable.at(offset)};
  return {(found.primary_is_sound ? fault::kBackup : fault::kPrimary).at(offset)};
}

// Reads the extent table and the coffers' headers. Returns nothing if either shows a sign of
// damage.
std::optional<FsckReport> check_quickly(const Pool& pool) {
  if (!pool_word_errors(pool).empty()) return std::nullopt;
  FsckReport report{.was_clean = true};
  for (CofferId id = pool.root_coffer(); id < pool.extent_count(); ++id) {
    if (read_owner_word(pool, id) != seal(id)) continue;
    CofferScope scope{pool, id};
    if (scope.is_root()) scope.gate = 0;
    const HomeState state(scope);
    if (!state.errors.empty()) return std::nullopt;
    report.was_clean &= state.is_clean() && (scope.is_root() || recover_gate(pool, id) != 0U);
  }
  return report;
}

// A killed daemon or repair may have left stores that are visible but not durable. Replaying the
// intent slots flushes most such stores. The rest are in the pool's own pages, flushed here, and in
// the maps, which the repair flushes. All must be durable before the pool is marked clean.
void flush_table(const Pool& pool) {
  Medium& medium = pool.medium();
  const auto flush = [&](Offset offset, std::uint64_t bytes) {
    medium.flush(FlushSite::kRepair, offset, bytes);
  };
  flush(0, medium.is_paged() ? Offset(pool.size_bytes()) : kExtentTableOffset);
  pool.table().for_each_run(0, pool.extent_count(), flush);
}

FsckReport check_pool(const Pool& pool, const FoundSuperblock& found, const FsckOptions& options) {
  const std::vector<Finding> bad_copies = superblock_errors(pool.medium(), found);
  if (options.quick && bad_copies.empty()) {
    if (std::optional<FsckReport> report = check_quickly(pool)) return *std::move(report);
  }
  const auto obstacle = [&](const std::vector<Finding>& errors) {
    return obstacle_to_repair(pool, options.mode, errors);
  };

  PoolTarget target(pool, options, options.mode != FsckMode::kCheck && !obstacle({}));
  target.check();
  FsckReport report = target.report();
  report.errors.insert(report.errors.begin(), bad_copies.begin(), bad_copies.end());
  report.errors_left = report.errors;
  report.reclaimable_bytes += target.abandoned_extents() * kExtentBytes;
  report.was_clean &= target.abandoned_extents() == 0;
  if (is_only_lost_data(report.errors)) {
    if (!report.errors.empty()) report.advice = kLostDataAdvice;
    if (report.was_clean) return report;
  }
  if (const std::optional<std::string> reason = obstacle(report.errors)) {
    if (!report.errors.empty()) report.advice = *reason;
    return report;
  }
  if (options.mode == FsckMode::kCheck) return report;

  if (!finish_superblock_update(pool.medium(), found))
    throw Damage{0, "writing a superblock failed"};
  for (const Finding& copy : bad_copies) {
    Editor editor(target, target.coffers().front());
    editor.write(copy.offset, &found.superblock, sizeof found.superblock);
    editor.fence();
  }
  flush_table(pool);
  repair(target, report);
  return report;
}

}  // namespace

Outcome<FsckReport> fsck(Medium& medium, const FsckOptions& options) {
  PMFUSE_TRY(finish_dissolve(medium, /*read_only=*/options.mode == FsckMode::kCheck));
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
