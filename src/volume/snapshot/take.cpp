// Taking a snapshot.
//
//   prepare   While the coffer still serves, do what would lengthen the pause.
//   freeze    No call runs, here or in a client, and nothing is pending: the medium is the instant.
//   build     Make a durable tree that nothing reaches (tree_copy.h). A crash leaks it.
//   name      One ordinary transaction, whose commit point is the snapshot's.
#include "core/fs/clone.h"
#include "core/fs/inode_ops.h"
#include "core/fs/mapped.h"
#include "volume/coffer_table.h"
#include "volume/mapping/whole_extents.h"
#include "volume/preparation.h"
#include "volume/snapshot/live_walk.h"
#include "volume/snapshot/tree_copy.h"

namespace pmfuse {
namespace {

struct SnapshotRequest {
  Ino directory;
  Ino parent;
  std::string_view name;
  const SnapshotHooks& hooks;
  Outcome<>& verdict;  // That of on_copied().
};

Problem why_not_taken(int error) {
  switch (error) {
    case EEXIST:
      return {error, "that name exists already; choose another, or delete what has it"};
    case EPERM:
      return {error, "the directory that would hold it is immutable; 'chattr -i' lifts that"};
    case ENOSPC:
      return {error, "the pool has no room for it; delete files or older snapshots"};
    case EDQUOT:
      return {error,
              "the coffer's quota has no room for it; raise that, or delete files or older "
              "snapshots"};
    default:
      return why_tree_work_failed(error);
  }
}

// Refuses what is bound to fail, while the coffer goes on serving.
Outcome<> check_request(Volume& volume, const SnapshotRequest& request) {
  const Stat source = PMFUSE_TRY(volume.get_attributes(request.directory).map_error(why_not_taken));
  const Stat parent = PMFUSE_TRY(volume.get_attributes(request.parent).map_error(why_not_taken));
  if (!S_ISDIR(source.mode) || !S_ISDIR(parent.mode)) return problem(ENOTDIR);
  if (volume.coffer_of(source.ino) != volume.coffer_of(parent.ino)) {
    return problem(EXDEV,
                   "the snapshot would lie in another coffer, and only files of one coffer can "
                   "share pages; choose a place in the directory's own coffer");
  }
  if (is_in_snapshot(source.flags)) {
    return problem(EINVAL,
                   "the directory is part of a snapshot already; 'pmfusectl clone' makes a copy");
  }
  if (is_in_snapshot(parent.flags))
    return problem(EROFS,
                   "it would lie inside a snapshot, which never changes; choose another place");
  if (volume.options().read_only) return tl::unexpected(why_not_taken(EROFS));
  if (const Result<Stat> existing = volume.lookup(parent.ino, request.name)) {
    volume.forget(existing->ino);
    return tl::unexpected(why_not_taken(EEXIST));
  }
  return check_name(request.name)
      .and_then([&] { return check_mutable(parent.flags); })
      .map_error(why_not_taken);
}

// Moves one chunk, and returns where to go on. Whatever stays behind is copied later.
Result<std::uint64_t> leave_next_whole_extent(Call& call, CachedInode& file, std::uint64_t index) {
  if (file.attributes().is_mapped()) return FileTree::kIndexEnd;
  const bool has_none =
      FileTree(file.offset).scan(call.fs.view(), index, FileTree::kIndexEnd, [&](const Run& run) {
        index = run.index;
        return !run.is_in_whole_extent();
      });
  if (has_none) return FileTree::kIndexEnd;
  leave_sparse_extent(call, file, index * kPageBytes, /*pages_max=*/kPagesPerExtent);
  return (index / kPagesPerExtent + 1) * kPagesPerExtent;
}

// A whole extent has no map to keep counts in, so a file that is no longer mapped moves out.
Result<> leave_whole_extents(Volume& volume, CofferId id, Ino top) {
  const auto has_any = [&] { return volume.coffers().extents.balance_of(id).whole != 0; };
  if (!has_any()) return {};
  return walk_live_tree(volume, top, /*with_files=*/true, [&](const Stat& found, std::string_view) {
    if (!has_any() || is_in_snapshot(found.flags) || volume.coffer_of(found.ino) != id)
      return false;
    for (std::uint64_t index = 0; S_ISREG(found.mode) && index < FileTree::kIndexEnd;) {
      index =
          with_locked_file<LockMode::kWrite>(volume, found.ino, [&](Call& call, CachedInode& file) {
            return leave_next_whole_extent(call, file, index);
          }).value_or(FileTree::kIndexEnd);
    }
    return true;
  });
}

Result<> prepare_snapshot(Volume& volume, CofferId id, Ino directory) {
  CofferTable& table = volume.coffers();
  for (bool more = true; more;) {
    Call call = PMFUSE_TRY(table.enter(id));
    more = call.fs.health.is_writable() && Coffer::of(call).help_reclaim(call);
  }
  PMFUSE_TRY(leave_whole_extents(volume, id, directory));
  PMFUSE_TRY(table.enter(id).and_then([](Call&& call) { return call.fs.persister.drain(); }));
  return table.check_no_client_is_stopped(id);
}

Result<SnapshotSummary> build_and_name(Transaction& transaction, const SnapshotRequest& request) {
  Call& call = transaction.call;
  const Pin source = PMFUSE_TRY(call.pin_directory(request.directory));
  if (const ReadLock lock(call, *source); source->attributes().link_count == 0)
    return refuse(ENOENT);
  const Pin parent = PMFUSE_TRY(call.pin_directory(request.parent));
  const WriteLock lock(call, *parent);
  const NameIndex::Position position =
      PMFUSE_TRY(position_for_new_name(call.fs.view(), *parent, request.name));
  if (parent->attributes().link_count == kLinkCountMax) return refuse(EMLINK);
  PMFUSE_TRY(enable_sharing(call));

  // The entry takes its space first, so nothing can refuse a tree that has been built.
  TreeCopy tree(call, source->offset, parent->offset, request.hooks);
  entries_of(*parent).put(transaction.draft(), position, tree.top());
  SnapshotSummary summary = tree.build();
  request.verdict = request.hooks.on_copied();
  if (!request.verdict) return refuse(request.verdict.error().error);
  tree.persist();
  ++transaction.edit_modified(*parent).attributes.link_count;
  transaction.publish();
  return summary;
}

Result<SnapshotSummary> take_while_frozen(Call& call, const SnapshotRequest& request) {
  try {
    PMFUSE_TRY(call.fs.persister.drain());
    // A destroyed inode that is still cached would hide a new one in its place.
    call.fs.inodes.trim();
    SnapshotSummary summary = PMFUSE_TRY(with_transaction(
        call, [&](Transaction& transaction) { return build_and_name(transaction, request); }));
    PMFUSE_TRY(call.fs.persister.drain());
    return summary;
  } catch (...) {
    return call.fail();
  }
}

}  // namespace

Outcome<SnapshotSummary> take_snapshot(Volume& volume, Ino directory, Ino parent,
                                       std::string_view name, const SnapshotHooks& hooks) {
  Outcome<> verdict;
  const SnapshotRequest request{directory, parent, name, hooks, verdict};
  PMFUSE_TRY(check_request(volume, request));
  CofferTable& table = volume.coffers();
  // The coffer must not be deleted, dissolved or remounted between the steps.
  const std::scoped_lock one_at_a_time(table.creation_mutex);
  const CofferId id = table.coffer_of(directory);
  PMFUSE_TRY(prepare_snapshot(volume, id, directory).map_error(why_not_taken));

  CofferEntry& entry = *table.entry_of(id);
  const FreezeGuard freeze(table, entry);
  Coffer& coffer = *PMFUSE_TRY(entry.get().map_error(why_not_taken));
  const auto halt = PMFUSE_TRY(coffer.halt_clients(/*for_repair=*/false).map_error(why_not_taken));
  Call call = PMFUSE_TRY(coffer.begin_call().map_error(why_not_taken));
  // Reclaim would take the new tree for a leak, and miscount the shared pages.
  if (call.fs.marks.is_active() && call.fs.health.is_writable()) coffer.reclaim().finish(call);
  PMFUSE_TRY(hooks.on_frozen());
  return take_while_frozen(call, request).map_error([&](int error) {
    return verdict ? why_not_taken(error) : verdict.error();
  });
}

}  // namespace pmfuse
