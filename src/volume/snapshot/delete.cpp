// Deleting a snapshot. Its name goes first, in one durable transaction. The tree is then taken
// apart from the bottom up, as `rm -r` would: so it needs no space, files that are in use live on
// until they are closed, and a crash leaks only what reclaim finds.
//
// All of it is one call, so nothing can check, remount or close the coffer halfway.
#include "core/fs/inode_ops.h"
#include "volume/coffer_table.h"
#include "volume/snapshot/snapshot.h"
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

// Only this thread changes the tree, so a name stays where it was found.
class Teardown {
 public:
  explicit Teardown(Call& call) : call_(call) {}

  Result<> run(Pin top) {
    path_.push_back({std::move(top)});
    while (call_.fs.health.is_writable()) {
      if (!step()) return remove_top();
    }
    return refuse(EIO);
  }

 private:
  struct Level {
    Pin directory;
    std::uint64_t next_key = 0;
    std::string_view name;  // In the pool.
  };

  // Enters a directory, or removes a file or a directory that is empty. False if the top is empty.
  bool step() {
    Level& level = path_.back();
    std::string_view name;
    Pin child;
    {
      const ReadLock lock(call_, *level.directory);
      entries_of(*level.directory)
          .scan(call_.fs.view(), level.next_key, [&](const NameIndex::Entry& entry) {
            name = entry.name;
            child = call_.pin_target(*level.directory, entry.target);
            level.next_key = entry.key + 1;
            return false;
          });
    }
    if (child) check_belongs(*child);
    if (child && child->is_directory()) {
      path_.push_back({std::move(child), 0, name});
      return true;
    }
    if (!child) {
      if (path_.size() == 1) return false;
      name = level.name;
      child = std::move(level.directory);
      path_.pop_back();
    }
    remove(*path_.back().directory, name, std::move(child));
    return true;
  }

  // A damaged entry must not cost a file outside the snapshot its life.
  void check_belongs(CachedInode& inode) {
    const ReadLock lock(call_, inode);
    if (!is_in_snapshot(inode.flags()))
      throw Damage{inode.offset, "a snapshot holds a file that is not its own"};
  }

  // The inode goes with its last reference.
  void remove(CachedInode& directory, std::string_view name, Pin child) {
    LockSet locks(call_);
    locks.add(call_.try_pin(directory.offset));
    CachedInode& inode = locks.add(std::move(child));
    Transaction transaction(call_);
    drop_link(transaction, directory, inode);
    NameIndex::remove(transaction.draft(), entries_of(directory).locate(call_.fs.view(), name));
    transaction.publish();
  }

  Result<> remove_top() {
    CachedInode& top = *path_.back().directory;
    const WriteLock lock(call_, top);
    Transaction transaction(call_);
    transaction.edit(top).attributes.link_count = 0;
    transaction.publish();
    return {};
  }

  Call& call_;
  std::vector<Level> path_;
};

Result<> cut_off_and_tear_down(Call& call, Ino parent, std::string_view name) {
  Pin top = PMFUSE_TRY(with_transaction(
      call, [&](Transaction& transaction) { return cut_off_snapshot(transaction, parent, name); }));
  PMFUSE_TRY(call.fs.persister.drain());
  try {
    PMFUSE_TRY(Teardown(call).run(std::move(top)));
  } catch (const CallAborted&) {
    Coffer::of(call).reclaim().note_leaks();  // A client holds a lock, and this thread cannot wait.
  }
  return call.fs.persister.drain();
}

Result<> delete_in_one_call(Volume& volume, Ino parent, std::string_view name) {
  Call call = PMFUSE_TRY(volume.begin_call(parent, Operation::kRmdir));
  try {
    return cut_off_and_tear_down(call, parent, name);
  } catch (...) {
    return call.fail();
  }
}

Problem why_snapshot_stays(int error) {
  switch (error) {
    case EINVAL:
      return {error, "it is not the top directory of a snapshot; only a whole one can be deleted"};
    case EPERM:
      return {error, "its directory is immutable or append-only; 'chattr -ia' lifts that"};
    case EROFS:
      return {error, "the mount is read-only, or damage has stopped the coffer"};
    case EIO:
      return {error, "it is damaged; the log says where"};
    default:
      return plain_problem(error);
  }
}

}  // namespace

Outcome<> delete_snapshot(Volume& volume, Ino parent, std::string_view name) {
  const std::scoped_lock one_at_a_time(volume.coffers().creation_mutex);
  return delete_in_one_call(volume, parent, name).map_error(why_snapshot_stays);
}

}  // namespace pmfuse
