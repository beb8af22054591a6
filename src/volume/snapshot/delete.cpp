// Deleting a snapshot. Its name goes first, in one durable transaction, and the tree is then taken
// apart (teardown.h).
#include "base/log.h"
#include "core/fs/inode_ops.h"
#include "volume/coffer_table.h"
#include "volume/preparation.h"
#include "volume/snapshot/snapshot.h"
#include "volume/snapshot/teardown.h"
#include "volume/volume.h"

namespace pmfuse {
namespace {

// Returns the top. It keeps its own link count, which must agree with its subdirectories.
Result<Pin> cut_off_snapshot(Transaction& transaction, Ino parent_ino, std::string_view name) {
  Call& call = transaction.call;
  PMFUSE_TRY(check_name(name));
  LockSet locks(call);
  CachedInode& parent = locks.add(PMFUSE_TRY(call.pin_directory(parent_ino)));
  while (true) {
    const NameIndex::Position position = entries_of(parent).locate(call.fs.view(), name);
    if (position.entry == 0) return refuse(ENOENT);
    Pin top = call.pin_target(parent, position.target);
    locks.add(call.pin_target(parent, position.target));
    if (!locks.held_throughout()) continue;
    if (!top->is_directory() ||
        (top->attributes().feature_flags & PmAttributes::kSnapshotRoot) == 0)
      return refuse(EINVAL);
    PMFUSE_TRY(check_unprotected(parent.flags()));

    const std::uint32_t link_count = top->attributes().link_count;
    transaction.edit_modified(parent);
    drop_link(transaction, parent, *top);
    transaction.edit(*top).attributes.link_count = link_count;
    // The parent may go before the top does, and ".." must lead somewhere.
    transaction.draft().set(parent_link_of(top->offset), Pointer(call.fs.root()));
    NameIndex::remove(transaction.draft(), position);
    transaction.publish();
    return top;
  }
}

Problem why_space_stays(CofferId id, int error) {
  Problem why{error, fmt::format("its name has gone, but the rest of its space comes back only at "
                                 "the next mount, since the work was cut short: {}",
                                 plain_problem(error).message)};
  log(LogLevel::kWarning, "deleting a snapshot in coffer {}: {}", id, why.message);
  return why;
}

Problem why_snapshot_stays(int error) {
  switch (error) {
    case EINVAL:
      return {error, "it is not the top directory of a snapshot; only a whole one can be deleted"};
    case EPERM:
      return {error, "its directory is immutable or append-only; 'chattr -ia' lifts that"};
    default:
      return why_tree_work_failed(error);
  }
}

}  // namespace

Outcome<> delete_snapshot(Volume& volume, Ino parent, std::string_view name,
                          const std::function<bool()>& gives_up, NameListener on_removal) {
  CofferTable& table = volume.coffers();
  const std::scoped_lock one_at_a_time(table.creation_mutex);
  const CofferId id = table.coffer_of(parent);
  Teardown teardown(table, id, /*is_snapshot=*/true, std::move(on_removal));
  const auto cut_off = [&](Call& call) -> Result<> {
    Pin top = PMFUSE_TRY(with_transaction(call, [&](Transaction& transaction) {
      return cut_off_snapshot(transaction, parent, name);
    }));
    teardown.begin(call, std::move(top));
    return call.fs.persister.drain();
  };
  Result<> done = in_call(volume.begin_call(parent, Operation::kRmdir), cut_off);
  if (done) done = teardown.finish(gives_up);
  if (!teardown.has_work()) return done.map_error(why_snapshot_stays);
  const Problem why = why_space_stays(id, done.error());
  return tl::unexpected(why.error == EIO ? why_snapshot_stays(EIO) : why);
}

}  // namespace pmfuse
