// Deleting a snapshot. Its name goes first, in one durable transaction. The tree is then taken
// apart from the bottom up, as `rm -r` would: so it needs no space, files that are in use live on
// until they are closed, and a crash leaks only what reclaim finds.
//
// The coffer is left after every few names, so that it can be frozen. CofferTable::creation_mutex
// keeps it from being remounted or deleted meanwhile.
#include "base/log.h"
#include "core/fs/inode_ops.h"
#include "volume/coffer_table.h"
#include "volume/reclaim/recount.h"
#include "volume/snapshot/snapshot.h"
#include "volume/volume.h"

namespace pmfuse {
namespace {

constexpr int kTeardownStepsPerCall = 256;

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
  explicit Teardown(CofferTable& table) : table_(table) {}
  ~Teardown() {
    for (const Level& level : path_) table_.forget(table_.pool.ino_of(level.directory), 1);
  }
  Teardown(const Teardown&) = delete;
  Teardown& operator=(const Teardown&) = delete;

  Result<> begin(Call& call, Ino parent, std::string_view name) {
    path_.reserve(1);  // So that nothing can fail between the next two steps.
    Pin top = PMFUSE_TRY(with_transaction(call, [&](Transaction& transaction) {
      return cut_off_snapshot(transaction, parent, name);
    }));
    descend(std::move(top), {});
    serial_ = Coffer::of(call).serial;
    return call.fs.persister.drain();
  }

  bool has_work() const { return !path_.empty(); }

  Result<> advance(Call& call) {
    // A repair may have taken the directories away, and given their numbers to others.
    if (Coffer::of(call).serial != serial_) return refuse(ESTALE);
    for (int steps = 0; steps < kTeardownStepsPerCall && has_work(); ++steps) {
      if (!call.fs.health.is_writable()) return refuse(EIO);
      step(call);
    }
    return has_work() ? Result<>() : call.fs.persister.drain();
  }

 private:
  struct Level {
    Offset directory;  // With a reference, which outlasts the call.
    std::string name;
    std::uint64_t next_key = 0;
  };

  void descend(Pin directory, std::string name) {
    path_.push_back({directory->offset, std::move(name)});
    directory.give_to_caller();
  }

  // Enters a directory, or removes a file or a directory that is empty.
  void step(Call& call) {
    Level& level = path_.back();
    const Pin directory = pin_level(call, level);
    std::string name;
    Pin child;
    {
      const ReadLock lock(call, *directory);
      entries_of(*directory)
          .scan(call.fs.view(), level.next_key, [&](const NameIndex::Entry& entry) {
            name = entry.name;
            child = call.pin_target(*directory, entry.target);
            level.next_key = entry.key + 1;
            return false;
          });
    }
    if (child) {
      check_belongs(call, *child);
      if (child->is_directory()) return descend(std::move(child), std::move(name));
      return remove(call, level, name, std::move(child));
    }
    if (path_.size() == 1) {
      remove_top(call, *directory);
    } else {
      remove(call, path_[path_.size() - 2], level.name, pin_level(call, level));
    }
    call.forget(level.directory, 1);
    path_.pop_back();
  }

  static Pin pin_level(Call& call, const Level& level) {
    Pin directory = call.try_pin(level.directory);
    if (!directory) throw CallAborted{ESTALE};
    return directory;
  }

  // A damaged entry must not cost a file outside the snapshot its life.
  static void check_belongs(Call& call, CachedInode& inode) {
    const ReadLock lock(call, inode);
    if (!is_in_snapshot(inode.flags()))
      throw Damage{inode.offset, "a snapshot holds a file that is not its own"};
  }

  // The inode goes with its last reference.
  static void remove(Call& call, const Level& level, std::string_view name, Pin child) {
    LockSet locks(call);
    CachedInode& directory = locks.add(pin_level(call, level));
    CachedInode& inode = locks.add(std::move(child));
    Transaction transaction(call);
    drop_link(transaction, directory, inode);
    NameIndex::remove(transaction.draft(), entries_of(directory).locate(call.fs.view(), name));
    transaction.publish();
  }

  static void remove_top(Call& call, CachedInode& top) {
    const WriteLock lock(call, top);
    Transaction transaction(call);
    transaction.edit(top).attributes.link_count = 0;
    transaction.publish();
  }

  CofferTable& table_;
  std::uint64_t serial_ = 0;
  std::vector<Level> path_;
};

Result<> in_call(Result<Call> call, absl::FunctionRef<Result<>(Call&)> work) {
  if (!call) return refuse(call.error());
  try {
    return work(*call);
  } catch (...) {
    return call->fail();
  }
}

// Reclaim takes what is open for alive, with all that is below it. So only that of the next mount
// is sure to find the whole rest of the tree.
Problem abandon_teardown(CofferTable& table, CofferId id, int error) {
  CofferEntry& entry = *table.entry_of(id);
  const std::shared_lock lock(entry.lock_of_this_cpu());
  if (entry.coffer) entry.coffer->reclaim().recount().give_up();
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
    case EROFS:
      return {error, "the mount is read-only, or damage has stopped the coffer"};
    case EIO:
      return {error, "it is damaged; the log says where"};
    default:
      return plain_problem(error);
  }
}

}  // namespace

Outcome<> delete_snapshot(Volume& volume, Ino parent, std::string_view name,
                          const std::function<bool()>& gives_up) {
  CofferTable& table = volume.coffers();
  const std::scoped_lock one_at_a_time(table.creation_mutex);
  const CofferId id = table.coffer_of(parent);
  Teardown teardown(table);
  Result<> done = in_call(volume.begin_call(parent, Operation::kRmdir),
                          [&](Call& call) { return teardown.begin(call, parent, name); });
  while (done && teardown.has_work()) {
    done = gives_up()
               ? Result<>(refuse(EINTR))
               : in_call(table.enter(id), [&](Call& call) { return teardown.advance(call); });
  }
  if (!teardown.has_work()) return done.map_error(why_snapshot_stays);
  const Problem why = abandon_teardown(table, id, done.error());
  return tl::unexpected(why.error == EIO ? why_snapshot_stays(EIO) : why);
}

}  // namespace pmfuse
