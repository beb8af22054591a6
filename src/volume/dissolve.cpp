#include "volume/dissolve.h"

#include "base/sizes.h"
#include "core/alloc/map_sums.h"
#include "core/fs/clone.h"
#include "core/fs/inode_ops.h"
#include "format/dissolve.h"
#include "volume/carried_inode.h"
#include "volume/cleaner/sharers.h"
#include "volume/preparation.h"
#include "volume/reclaim/recount.h"

namespace pmfuse {
namespace {

// For a frozen coffer that is about to go.
Result<std::vector<CarriedInode>> pack_inodes(Coffer& child) {
  PMFUSE_TRY(child.begin_call().and_then([](Call&& call) { return settle_frozen(call); }));
  // In a shared coffer this makes the unmarks durable, of which the parent will know nothing.
  PMFUSE_TRY(child.halt_clients(/*for_repair=*/true));
  Call call = PMFUSE_TRY(child.begin_call());
  try {
    PMFUSE_TRY(call.fs.sync());          // A write that was lost must not go unreported.
    verify_map(call.fs.pool, child.id);  // It is about to lose its checksum.
    std::vector<CarriedInode> packed;
    for (const HeldInode& held : call.fs.held_inodes()) packed.push_back(pack_inode(call, held));
    return packed;
  } catch (...) {
    return call.fail();
  }
}

Outcome<> check_has_no_clients(const Coffer& coffer) {
  const unsigned clients = coffer.client_count();
  if (clients == 0) return {};
  return problem(EBUSY,
                 fmt::format("it is in use by {} direct client(s); end them first", clients));
}

Outcome<> check_quota_has_room(const CofferTable& table, CofferId child, CofferId parent) {
  const ExtentTable::Balance balance = table.extents.balance_of(parent);
  const std::uint64_t together = balance.owned + table.extents.balance_of(child).owned;
  if (balance.quota == 0 || together <= balance.quota) return {};
  return problem(
      EDQUOT,
      fmt::format("the coffer that holds it would have {}, and has a quota of {}; raise "
                  "that, or remove files and run 'pmfusectl compact'",
                  format_size(together * kExtentBytes), format_size(balance.quota * kExtentBytes)));
}

// The medium has changed, and now all that is in DRAM follows.
void hand_over_to_parent(CofferEntry& child, Coffer& parent, std::span<CarriedInode> inodes) {
  CofferTable& table = parent.table;
  parent.provisional.take_over(child.coffer->provisional);
  if (child.coffer->reclaim().recount().has_given_up()) parent.reclaim().recount().give_up();
  parent.cleaner.sharers().forget();
  // The two caches share the bits that show what is held, so the old one goes first.
  child.coffer.reset();
  for (CarriedInode& inode : inodes) unpack_inode(parent.fs(), std::move(inode));

  std::vector<std::uint32_t> extents = table.extents.extents_of(child.id);
  table.extents.merge(child.id, parent.id);
  table.extents.reread(parent.id);
  std::erase_if(extents, [&](std::uint32_t one) { return table.extents.owner(one) != parent.id; });
  parent.add_extents(extents);
  table.remove_gate(child.id);
  table.directory_changes.report_all();
}

// Both coffers are frozen, and the call is in the parent.
Result<> dissolve_frozen(Call& call, CofferEntry& child, Ino directory_ino, std::string_view name) {
  std::vector<CarriedInode> inodes = PMFUSE_TRY(pack_inodes(*child.coffer));
  Coffer& parent = Coffer::of(call);
  try {
    PMFUSE_TRY(settle_frozen(call));
    const Pin directory = PMFUSE_TRY(call.pin_directory(directory_ino));
    const NameIndex::Position position = entries_of(*directory).locate(call.fs.view(), name);
    // The gate may have been renamed since it was found.
    if (position.entry == 0 || position.target.offset() != parent.table.gate_of(child.id))
      return refuse(ENOENT);
    const Pin gate = call.pin_target(*directory, position.target);
    if (child.coffer->fs().pool.coffer_has(Feature::kClones)) PMFUSE_TRY(enable_sharing(call));

    const Result<> done =
        dissolve_on_medium(parent.table.pool, child.id, target_link_of(position.entry));
    if (done == refuse(EIO)) {
      child.coffer->fs().health.report(kMediumFailed);
      throw Damage(kMediumFailed);
    }
    PMFUSE_TRY(done);
    hand_over_to_parent(child, parent, inodes);

    // The gate goes with its last reference.
    const WriteLock lock(call, *gate);
    Transaction transaction(call);
    transaction.edit(*gate).attributes.link_count = 0;
    transaction.publish();
    return {};
  } catch (...) {
    return call.fail();
  }
}

Outcome<> prepare_dissolve(CofferTable& table, CofferId child, CofferId parent) {
  if (const Result<CofferGuard> guard = table.try_guard(child))
    PMFUSE_TRY(check_has_no_clients(**guard));
  for (const CofferId id : {child, parent}) {
    PMFUSE_TRY(prepare_to_freeze(table, id).map_error(why_not_changed));
    if (!check_quota_has_room(table, child, parent)) give_back_free_extents(table, id);
  }
  return check_quota_has_room(table, child, parent);
}

}  // namespace

Outcome<> dissolve_coffer(Volume& volume, Ino directory, std::string_view name) {
  CofferTable& table = volume.coffers();
  PMFUSE_TRY(check_name(name).map_error(why_not_changed));
  const std::scoped_lock one_at_a_time(table.creation_mutex);
  const CofferId id =
      PMFUSE_TRY(volume.admin().find_coffer(directory, name).map_error(why_not_changed));
  const CofferId parent_id = table.coffer_of(directory);
  PMFUSE_TRY(prepare_dissolve(table, id, parent_id));

  CofferEntry& child_entry = *table.entry_of(id);
  CofferEntry& parent_entry = *table.entry_of(parent_id);
  const FreezeGuard child_freeze(table, child_entry);
  const FreezeGuard parent_freeze(table, parent_entry);
  Coffer& child = *PMFUSE_TRY(child_entry.get().map_error(why_not_changed));
  Coffer& parent = *PMFUSE_TRY(parent_entry.get().map_error(why_not_changed));
  PMFUSE_TRY(check_has_no_clients(child));
  const auto halt =
      PMFUSE_TRY(parent.halt_clients(/*for_repair=*/false).map_error(why_not_changed));
  PMFUSE_TRY(check_quota_has_room(table, id, parent_id));
  Call call = PMFUSE_TRY(parent.begin_call().map_error(why_not_changed));
  return dissolve_frozen(call, child_entry, directory, name).map_error(why_not_changed);
}

}  // namespace pmfuse
