#include "volume/snapshot/teardown.h"

#include "core/fs/inode_ops.h"
#include "volume/reclaim/recount.h"

namespace pmfuse {
namespace {

constexpr int kTeardownStepsPerCall = 256;

void remove_top(Call& call, CachedInode& top) {
  const WriteLock lock(call, top);
  Transaction transaction(call);
  transaction.edit(top).attributes.link_count = 0;
  transaction.publish();
}

}  // namespace

Teardown::Teardown(CofferTable& table, CofferId id, bool is_snapshot, NameListener on_removal)
    : table_(table), id_(id), is_snapshot_(is_snapshot), on_removal_(std::move(on_removal)) {
  path_.reserve(1);
}

// Reclaim takes what is open for alive, with all that is below it. So only that of the next mount
// is sure to find the whole rest of the tree.
Teardown::~Teardown() {
  if (has_work()) {
    CofferEntry& entry = *table_.entry_of(id_);
    const std::shared_lock lock(entry.lock_of_this_cpu());
    if (entry.coffer) entry.coffer->reclaim().recount().give_up();
  }
  for (const Level& level : path_) table_.forget(table_.pool.ino_of(level.directory), 1);
}

void Teardown::begin(Call& call, Pin top) {
  descend(std::move(top), {});
  serial_ = Coffer::of(call).serial;
}

Result<> Teardown::finish(const std::function<bool()>& gives_up) {
  while (has_work()) {
    if (gives_up()) return refuse(EINTR);
    PMFUSE_TRY(in_call(table_.enter(id_), [&](Call& call) { return advance(call); }));
  }
  return {};
}

Result<> Teardown::advance(Call& call) {
  // A repair may have taken the directories away, and given their numbers to others.
  if (Coffer::of(call).serial != serial_) return refuse(ESTALE);
  for (int steps = 0; steps < kTeardownStepsPerCall && has_work(); ++steps) {
    if (!call.fs.health.is_writable()) return refuse(EIO);
    step(call);
  }
  return has_work() ? Result<>() : call.fs.persister.drain();
}

void Teardown::descend(Pin directory, std::string name) {
  path_.push_back({directory->offset, std::move(name)});
  directory.give_to_caller();
}

// Enters a directory, or removes a file or a directory that is empty.
void Teardown::step(Call& call) {
  Level& level = path_.back();
  const Pin directory = pin_level(call, level);
  std::string name;
  Pin child;
  {
    const ReadLock lock(call, *directory);
    entries_of(*directory).scan(call.fs.view(), level.next_key, [&](const NameIndex::Entry& entry) {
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

Pin Teardown::pin_level(Call& call, const Level& level) {
  Pin directory = call.try_pin(level.directory);
  if (!directory) throw CallAborted{ESTALE};
  return directory;
}

// A damaged entry must not cost a file outside the snapshot its life.
void Teardown::check_belongs(Call& call, CachedInode& inode) const {
  const ReadLock lock(call, inode);
  if (is_snapshot_ && !is_in_snapshot(inode.flags()))
    throw Damage{inode.offset, "a snapshot holds a file that is not its own"};
}

// The inode goes with its last reference.
void Teardown::remove(Call& call, const Level& level, std::string_view name, Pin child) const {
  LockSet locks(call);
  CachedInode& directory = locks.add(pin_level(call, level));
  CachedInode& inode = locks.add(std::move(child));
  Transaction transaction(call);
  drop_link(transaction, directory, inode);
  NameIndex::remove(transaction.draft(), entries_of(directory).locate(call.fs.view(), name));
  transaction.publish();
  if (on_removal_)
    on_removal_(table_.pool.ino_of(level.directory), name, table_.pool.ino_of(inode.offset));
}

Result<> in_call(Result<Call> call, absl::FunctionRef<Result<>(Call&)> work) {
  if (!call) return refuse(call.error());
  try {
    return work(*call);
  } catch (...) {
    return call->fail();
  }
}

}  // namespace pmfuse
