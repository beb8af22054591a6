#include "verify/fsck/planning/plan.h"

#include <algorithm>

#include "verify/fsck/reading/correction.h"

namespace pmfuse {
namespace {

// The edit goes to the twin that the attributes were not read from, so a power cut during the
// repair leaves the readable twin as it was.
InodeEdit plan_inode(const Pool& pool, Offset inode, const InodeDefects& defects) {
  InodeEdit edit{};
  // The checker has read this inode, so reading it again fails only after a new media error. The
  // repair of a pool with unreadable metadata is refused, and the edit is then never used.
  if (const auto found = defects.recovered ? defects.recovered : recover_inode(pool, inode))
    edit = {found->image, 1 - found->twin};

  PmAttributes& attributes = edit.image.twin.attributes;
  attributes.flags &= ~defects.illegal_flags;
  attributes.feature_flags &= ~defects.illegal_feature_flags;
  attributes.feature_flags |= defects.missing_feature_flags;
  if (defects.is_false_gate) {
    attributes.flags &= ~PmAttributes::kMountPoint;
    attributes.device = 0;
  }
  if (defects.page_count) attributes.page_count = *defects.page_count;
  if (defects.link_count) attributes.link_count = std::min(*defects.link_count, kLinkCountMax);
  // Without its ACL, the mode alone could let in users whom the ACL kept out.
  if (defects.may_have_lost_acl) make_private(attributes);
  return edit;
}

}  // namespace

RepairPlan plan_repairs(const CofferScope& scope, const Defects& defects,
                        SalvagedObjects salvaged) {
  RepairPlan plan{.words = defects.wrong_words,
                  .space_differs = defects.maps_differ,
                  .links = defects.wrong_links,
                  .destroyed_directories = defects.destroyed_directories,
                  .orphans = std::move(salvaged.orphans),
                  .orphan_data = std::move(salvaged.orphan_data),
                  .stale_links = defects.stale_links};
  for (const Offset nul : defects.symlink_nuls)
    plan.words.insert(edit_of_byte(scope.pool, nul, std::byte{'?'}));
  // Sync mode keeps the durability that direct mode promised, and allows child coffers.
  if (defects.is_direct_with_children)
    plan.words[mode_at(scope.id)] = seal(static_cast<std::uint64_t>(CofferMode::kSync));
  for (auto [inode, of_inode] : defects.inodes) {
    const auto data = plan.orphan_data.find(inode);
    if (data != plan.orphan_data.end() &&
        std::ranges::any_of(data->second, &DataPage::needs_copy)) {
      plan.late_page_counts[inode] = *std::exchange(of_inode.page_count, std::nullopt);
      if (of_inode.is_empty()) continue;
    }
    plan.inodes[inode] = plan_inode(scope.pool, inode, of_inode);
  }
  for (const CheckedIndex& index : defects.broken_indexes)
    plan.indexes[index.root()].assign(index.entries.begin(), index.entries.end());
  return plan;
}

}  // namespace pmfuse
