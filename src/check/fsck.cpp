#include "check/fsck.h"

#include <algorithm>

#include "check/faults.h"
#include "check/repair.h"
#include "format/superblock.h"
#include "persist/intent.h"

namespace pmfuse {
namespace {

std::vector<Finding> superblock_errors(const FoundSuperblock& found) {
  if (!found.primary_is_sound) return {fault::kPrimary.at(0)};
  if (found.backup_is_sound) return {};
  return {fault::kBackup.at(backup_superblock_at(found.superblock.size_bytes))};
}

void append(std::vector<Finding>& to, const std::vector<Finding>& more) {
  to.insert(to.end(), more.begin(), more.end());
}

// Why the errors must stay, or nothing if a repair may go ahead.
std::optional<std::string> obstacle(const Pool& pool, const FsckOptions& options,
                                    const std::vector<Finding>& errors) {
  // A store to a bad block may not stick, and freeing the block would hand it to the next file.
  if (pool.medium().is_lost(0, pool.superblock().size_bytes)) {
    return "the medium has bad blocks; clear them with 'ndctl clear-errors', or copy the pool to "
           "sound media, and then repair it";
  }
  if ((pool.superblock().compatible_features & ~kKnownCompatibleFeatures) != 0) {
    return "the pool uses features that a repair by this build could destroy; upgrade pmfuse";
  }
  const auto harmless = [](const Finding& error) { return is_harmless(error.kind); };
  if (options.mode == FsckMode::kPreen && !std::all_of(errors.begin(), errors.end(), harmless)) {
    return "the repair may lose names or data, so it needs consent; run fsck.pmfuse -y";
  }
  return std::nullopt;
}

// Does what a mount would do first. Returns the errors that it meets.
std::vector<Finding> replay_intents(const Pool& pool, bool may_write) {
  const CofferId coffer = pool.root_coffer();
  std::vector<Finding> errors;
  while (errors.size() <= kIntentSlotCount) {
    try {
      recover_intents(pool, coffer, /*read_only=*/!may_write);
      break;
    } catch (const Damage& damage) {
      if (pool.medium().is_lost(0, pool.superblock().size_bytes)) {
        errors.push_back(fault::kUnreadable.at(damage.offset));
        break;
      }
      if (damage.offset < intent_at(coffer, 0) || damage.offset >= root_inode_at(coffer)) throw;
      errors.push_back(fault::kIntent.at(damage.offset));
      if (!may_write) break;
      // The next try flushes every slot's header.
      pool.medium().store(damage.offset, PmIntent::kIdle);
    }
  }
  return errors;
}

// A killed daemon or repair may have left stores that are visible but not durable. The intent slots
// tell of most; these are the rest, which must be durable before the pool is called clean.
void inherit(const Pool& pool, const Claims& claims) {
  Medium& medium = pool.medium();
  const std::uint64_t bytes =
      medium.is_paged() ? pool.superblock().size_bytes : owner_word_at(pool.extent_count());
  medium.flush(FlushSite::kRepair, 0, bytes);
  for (std::uint64_t extent = 0; extent < pool.extent_count(); ++extent) {
    if (claims.map_of(extent)) medium.flush(FlushSite::kRepair, extent * kExtentBytes, kPageBytes);
  }
}

// Takes one step after each survey, until a survey finds nothing to do.
void repair(const Pool& pool, Survey survey, const FsckOptions& options, FsckReport& report) {
  // Mending can uncover a little more to mend. This only guards against a medium that drops stores.
  constexpr unsigned kPassesMax = 16;
  unsigned pass = 1;
  const auto survey_again = [&] {
    survey = survey_pool(pool, PoolState(pool), options.progress, ++pass);
  };

  inherit(pool, survey.claims);
  if (!survey.errors.empty()) {
    Editor editor(pool, survey.claims);
    editor.store(damaged_mark_at(pool.root_coffer()), seal(1));
    editor.fence();
  }
  AdoptInto shelter = AdoptInto::kLostFound;
  bool is_full = false;
  for (; pass < kPassesMax; survey_again()) {
    const Plan& plan = survey.plan;
    Editor editor(pool, survey.claims);
    if (plan.needs_mending()) {
      mend(editor, plan);
    } else if (plan.needs_adopting() && !is_full) {
      if (const auto paths = adopt(editor, plan, shelter)) {
        report.adopted.insert(report.adopted.end(), paths->begin(), paths->end());
        is_full = paths->size() < plan.orphans.size() + plan.remnants.size();
      } else {
        shelter = AdoptInto::kRoot;
      }
    } else {
      // What found no room stays allocated: a clean pool is not reclaimed.
      finish(editor, plan);
      survey_again();
      break;
    }
  }
  report.errors_left = std::move(survey.errors);
  report.usage = survey.usage;
  if (report.errors_left.empty()) return;
  report.advice = is_full ? "the pool is too full to name all that was cut off; mount it, delete "
                            "something, unmount it and run fsck.pmfuse -y again"
                          : "the repair did not take hold; check the device";
}

FsckReport run(const Pool& pool, const FoundSuperblock& found, const FsckOptions& options) {
  FsckReport report{.errors = superblock_errors(found)};
  const PoolState state(pool);
  report.was_clean = state.is_clean();
  if (options.quick && report.errors.empty() && state.errors.empty()) return report;

  const bool may_write = options.mode != FsckMode::kCheck && !obstacle(pool, options, {});
  append(report.errors, replay_intents(pool, may_write));
  Survey survey = survey_pool(pool, state, options.progress, 1);
  append(report.errors, survey.errors);
  report.errors_left = report.errors;
  report.walked = true;
  report.reclaimable_bytes = survey.reclaimable_bytes;
  report.usage = survey.usage;
  if (report.errors.empty() && state.is_clean()) return report;
  if (const std::optional<std::string> reason = obstacle(pool, options, report.errors)) {
    if (!report.errors.empty()) report.advice = *reason;
    return report;
  }
  if (options.mode == FsckMode::kCheck) return report;

  report.modified = true;
  for (const Finding& copy : superblock_errors(found)) {
    Editor editor(pool, survey.claims);
    editor.write(copy.offset, &found.superblock, sizeof found.superblock);
    editor.fence();
  }
  repair(pool, std::move(survey), options, report);
  return report;
}

}  // namespace

Outcome<FsckReport> fsck(Medium& medium, const FsckOptions& options) {
  const FoundSuperblock found = PMFUSE_TRY(find_superblock(medium));
  try {
    return run(Pool(medium, found.superblock), found, options);
  } catch (const Damage& damage) {
    return problem(EIO, std::string(damage.what) + "; check the device, and run fsck.pmfuse again");
  }
}

}  // namespace pmfuse
