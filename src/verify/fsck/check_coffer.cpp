#include "verify/fsck/check_coffer.h"

#include "verify/fsck/checking/coffer_checker.h"
#include "verify/fsck/checking/content_checker.h"
#include "verify/fsck/planning/salvage.h"

namespace pmfuse {
namespace {

CheckResult check_and_plan(CheckContext& context, const ChildCoffers& children, CheckDepth depth,
                           ProgressCounter& progress) {
  CofferChecker checker(context, children, progress);
  checker.check_reachable();
  context.space.count_votes();

  // Salvage comes before the counts, since every name that it brings back changes a link count.
  const bool salvages = depth == CheckDepth::kSalvage && checker.may_have_cut_off_files();
  SalvagedObjects salvaged;
  if (salvages) salvaged.orphans = salvage_names_and_inodes(context, checker);
  checker.check_link_counts();
  checker.check_mode();
  if (salvages) checker.indexes().check_acls();

  // Only now is it known which data pages no file keeps.
  checker.release_rejected_space();
  if (salvages) salvaged.orphan_data = salvage_data(context);
  check_sharing(context);

  // Other errors leave leaks behind, and those leaks are not worth findings of their own.
  const MapComparison maps = context.space.compare_maps(
      /*leaks_are_errors=*/context.home.is_clean() && context.log.errors().empty(),
      /*sums_count=*/context.home.is_clean());
  context.defects.maps_differ = maps.differ;

  const CofferContents& contents = checker.contents();
  return {.scope = context.scope,
          .state = context.home,
          .claims = std::move(context.space).take_claims(),
          .plan = plan_repairs(context.scope, context.defects, std::move(salvaged)),
          .errors = context.log.errors(),
          .lost_data = context.log.lost_data(),
          .gates = contents.gates,
          .foreign_extents = context.defects.foreign_extents,
          .generation_max = contents.generation_max,
          .reclaimable_bytes = maps.reclaimable_bytes,
          .has_provisional_pages = context.defects.has_provisional_pages,
          .usage = {1, contents.directories, contents.files, maps.used_bytes}};
}

}  // namespace

// A walk that has given some space to the wrong claimant is repeated: see SpaceChecker.
CheckResult check_coffer(const CofferScope& scope, const ChildCoffers& children, CheckDepth depth,
                         ProgressCounter& progress) {
  constexpr int kWalksMax = 4;
  Contests contests;
  for (int walk = 1;; ++walk) {
    const std::size_t known = contests.size();
    CheckContext context(scope, contests);
    CheckResult result = check_and_plan(context, children, depth, progress);
    if (contests.size() == known || walk == kWalksMax) return result;
  }
}

}  // namespace pmfuse
