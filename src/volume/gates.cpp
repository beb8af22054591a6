#include "volume/gates.h"

#include <set>

#include "base/check.h"
#include "base/memory.h"
#include "core/fs/inode_ops.h"
#include "core/structures/xattrs.h"
#include "format/home.h"
#include "format/superblock.h"
#include "volume/cleaner/donors.h"
#include "volume/coffer_table.h"
#include "volume/volume.h"

namespace pmfuse {
namespace {

// Makes a durable coffer with no gate, whose root has all that the gate has inherited.
Result<std::unique_ptr<Coffer>> build_coffer(CofferTable& table, CofferId id,
                                             const CofferSettings& settings,
                                             Transaction& transaction, CachedInode& gate) {
  const InodeState& inherited = transaction.edit(gate);
  PmAttributes attributes = inherited.attributes;
  attributes.xattr_bytes = 0;
  PMFUSE_TRY(claim_home(transaction.call, id, settings, attributes));

  std::unique_ptr<Coffer> coffer = PMFUSE_TRY(open_new_coffer(table, id));
  const Xattrs xattrs(gate.offset);
  xattrs.for_each_name(transaction.draft(), inherited, [&](std::string_view name) {
    Result<Call> call = coffer->begin_call();
    PMFUSE_CHECK(call);  // The coffer has no client to wait for.
    const Pin root = call->try_pin(root_inode_at(id));
    const WriteLock lock(*call, *root);
    Transaction copy(*call);
    Xattrs(root->offset)
        .set(copy.draft(), copy.edit(*root), name,
             *xattrs.get(transaction.draft(), inherited, name));
    copy.publish();
  });
  if (!coffer->fs().persister.drain()) throw Damage(kMediumFailed);
  return coffer;
}

// `home` is where the coffer is to be, if an extent could be had. It is emptied if the extent has
// gone back to the pool.
Result<CofferId> add_gate(Transaction& transaction, Ino directory_ino, std::string_view name,
                          std::uint32_t mode, const Creator& creator,
                          const CofferSettings& settings, std::optional<CofferId>& home) {
  Call& call = transaction.call;
  const FileSystem& parent = call.fs;
  CofferTable& table = Coffer::of(call).table;
  if (parent.mode == CofferMode::kDirect) return refuse(EPERM);
  const WriteLock rename_lock(call, call.fs.rename_lock);
  const Pin directory = PMFUSE_TRY(call.pin_directory(directory_ino));
  const WriteLock lock(call, *directory);
  const NameIndex::Position position =
      PMFUSE_TRY(position_for_new_name(parent.view(), *directory, name));
  if (directory->attributes().link_count == kLinkCountMax) return refuse(EMLINK);
  if (!home) return refuse(ENOSPC);

  ++transaction.edit_modified(*directory).attributes.link_count;
  const Pin gate = new_inode_in(transaction, *directory, S_IFDIR | (mode & ALLPERMS), creator);
  transaction.edit(*gate).attributes.link_count = 2;
  transaction.draft().set(parent_link_of(gate->offset), Pointer(directory->offset));
  entries_of(*directory).put(transaction.draft(), position, gate->pointer());

  // Nothing needs space from here on, so the transaction will not be tried again.
  Result<std::unique_ptr<Coffer>> coffer = build_coffer(table, *home, settings, transaction, *gate);
  if (!coffer) {
    // The home has no gate, so it goes as a deleted coffer's does.
    if (!table.extents.release_coffer(*std::exchange(home, {}))) throw Damage(kMediumFailed);
    return refuse(coffer.error());
  }
  PmAttributes& attributes = transaction.edit(*gate).attributes;
  attributes.flags |= PmAttributes::kMountPoint;
  attributes.device = *home;
  transaction.draft().set(gate_link_at(*home), Pointer(gate->offset));
  publish_gate(transaction);

  CofferEntry& entry = table.make_entry(*home);
  const FreezeGuard freeze(table, entry);
  entry.coffer = *std::move(coffer);
  table.set_gate(*home, gate->offset);
  call.coordination.finish_inode(*gate);
  return *home;
}

Result<> remove_gate(Transaction& transaction, Ino directory_ino, std::string_view name,
                     CofferId id) {
  Call& call = transaction.call;
  const FileSystem& parent = call.fs;
  CofferTable& table = Coffer::of(call).table;
  LockSet locks(call);
  locks.add_rename_lock();
  CachedInode& directory = locks.add(PMFUSE_TRY(call.pin_directory(directory_ino)));
  while (true) {
    const NameIndex::Position position = entries_of(directory).locate(parent.view(), name);
    // The gate may have been renamed since it was found.
    if (position.entry == 0 || position.target.offset() != table.gate_of(id)) return refuse(ENOENT);
    CachedInode& gate = locks.add(call.pin_target(directory, position.target));
    if (!locks.held_throughout()) continue;

    PMFUSE_TRY(check_may_lose_name(parent, directory, gate));
    transaction.edit_modified(directory);
    drop_link(transaction, directory, gate);
    NameIndex::remove(transaction.draft(), position);
    transaction.draft().set(gate_link_at(id), Pointer());
    publish_gate(transaction);
    table.remove_gate(id);
    return {};
  }
}

// Visits every file of a frozen coffer, unless it can have neither a flag nor a snapshot.
Result<> check_nothing_is_protected(Coffer& coffer) {
  const Outcome<FoundSuperblock> found = find_superblock(coffer.table.pool.medium());
  const bool may_have_flags = found && found->superblock.has(Feature::kChattr);
  if (!may_have_flags && !coffer.fs().pool.coffer_has(Feature::kClones)) return {};
  Call call = PMFUSE_TRY(coffer.begin_call());
  try {
    std::set<Offset> seen;  // Damage may have given a directory two names.
    std::vector<Pin> waiting;
    waiting.push_back(call.try_pin(call.fs.root()));
    while (!waiting.empty()) {
      const Pin directory = std::move(waiting.back());
      waiting.pop_back();
      const ReadLock lock(call, *directory);
      const auto is_unprotected = [&](const NameIndex::Entry& entry) {
        Pin inode = call.pin_target(*directory, entry.target);
        const CachedInode& child = *inode;
        const ReadLock child_lock(call, *inode);
        if (child.is_directory() && seen.insert(child.offset).second)
          waiting.push_back(std::move(inode));
        return !is_protected(child.flags());
      };
      if (!entries_of(*directory).scan(call.fs.view(), 0, is_unprotected)) return refuse(EPERM);
    }
    return {};
  } catch (const Damage&) {
    return {};  // Deleting a damaged coffer is one way to be rid of the damage.
  } catch (...) {
    return call.fail();
  }
}

// The coffer is frozen.
Result<> check_deletable(CofferTable& table, CofferId id, const CofferEntry& entry, bool force) {
  if (!table.gates_in(id).empty()) return refuse(ECHILD);
  if (entry.coffer) {
    if (entry.coffer->client_count() != 0) return refuse(EBUSY);
    PMFUSE_TRY(check_unprotected(entry.root_flags));
    // The flags in a coffer that damage has stopped cannot be cleared.
    if (force && entry.coffer->fs().health.is_writable())
      PMFUSE_TRY(check_nothing_is_protected(*entry.coffer));
    if (!entry.coffer->fs().held_inodes().empty()) return refuse(EBUSY);
  }
  if (force) return {};
  if (!entry.coffer) return refuse(ENOTEMPTY);
  Call call = PMFUSE_TRY(entry.coffer->begin_call());
  try {
    if (!NameIndex(root_link_of(call.fs.root())).is_empty(call.fs.view())) return refuse(ENOTEMPTY);
    return {};
  } catch (...) {
    return call.fail();
  }
}

Result<> lock_or_refuse(Call& call, CachedInode& inode, LockMode mode, bool may_wait) {
  if (may_wait) call.lock(inode, mode);
  if (!may_wait && !call.try_lock(inode, mode)) return refuse(EBUSY);
  return {};
}

// The name of a directory in its parent, which becomes `directory`.
Result<std::string> step_up(Call& call, Offset& directory, bool may_wait) {
  const FileSystem& fs = call.fs;
  const Offset child = directory;
  directory = fs.parent_of(child);
  const Pin parent = PMFUSE_TRY(call.pin_directory(fs.pool.ino_of(directory)));
  PMFUSE_TRY(lock_or_refuse(call, *parent, LockMode::kRead, may_wait));
  const ReadLock lock(call, *parent, std::adopt_lock);
  std::string name;
  entries_of(*parent).scan(fs.view(), 0, [&](const NameIndex::Entry& entry) {
    if (entry.target.offset() == child) name = entry.name;
    return name.empty();
  });
  if (name.empty()) throw Damage{child, "a directory has another parent"};
  return name;
}

}  // namespace

Result<> claim_home(Call& in_parent, CofferId id, const CofferSettings& settings,
                    const PmAttributes& root) {
  CofferTable& table = Coffer::of(in_parent).table;
  Medium& medium = table.pool.medium();
  const bool has_checksums =
      settings.checksums.value_or(in_parent.fs.pool.coffer_has(Feature::kChecksums));
  if (has_checksums) PMFUSE_TRY(enable_feature(medium, Feature::kChecksums));
  write_home(
      medium, FlushSite::kNewCoffer, id,
      {.quota_extents = seal(extents_for(settings.quota_bytes)),
       .mode = seal(static_cast<std::uint64_t>(settings.mode)),
       .features = seal(has_checksums ? static_cast<std::uint64_t>(Feature::kChecksums) : 0)},
      root, table.generations.take());
  if (!medium.fence(FenceSite::kNewCoffer) || !table.extents.store_owner(id, {&id, 1}))
    throw Damage(kMediumFailed);
  return {};
}

Result<std::unique_ptr<Coffer>> open_new_coffer(CofferTable& table, CofferId id) {
  try {
    const MayFail may_fail;
    return table.open(id);
  } catch (const std::bad_alloc&) {
    return refuse(ENOMEM);
  } catch (const std::system_error&) {
    return refuse(EAGAIN);
  }
}

void publish_gate(Transaction& transaction) {
  FileSystem& parent = transaction.call.fs;
  transaction.join_directory_renames();
  transaction.publish();
  if (!parent.persister.persist(parent.last_directory_rename)) throw Damage(kMediumFailed);
}

Result<CofferId> CofferAdmin::create_coffer(Ino directory, std::string_view name,
                                            std::uint32_t mode, const Creator& creator,
                                            const CofferSettings& settings) {
  if (settings.quota_bytes > kPoolBytesMax) return refuse(EINVAL);
  const std::scoped_lock lock(table_.creation_mutex);
  if (table_.ids().size() >= kCoffersMax) return refuse(EMLINK);
  std::optional<CofferId> home = table_.extents.take_home();
  while (!home && ask_donors_for_extent(table_, nullptr)) home = table_.extents.take_home();
  const Result<CofferId> made =
      volume_.begin_call(directory, Operation::kMkdir)
          .and_then([&](Call&& call) -> Result<CofferId> {
            try {
              return with_transaction(call, [&](Transaction& transaction) {
                return add_gate(transaction, directory, name, mode, creator, settings, home);
              });
            } catch (...) {
              return call.fail();
            }
          });
  // After damage, a home that has been claimed by now stays until the next mount.
  if (!made && home) table_.extents.reread(*home);
  return made;
}

Result<> CofferAdmin::delete_coffer(Ino directory, std::string_view name, bool force) {
  PMFUSE_TRY(check_name(name));
  const std::scoped_lock lock(table_.creation_mutex);
  const CofferId id = PMFUSE_TRY(find_coffer(directory, name));
  CofferEntry& entry = *table_.entry_of(id);
  {
    const FreezeGuard freeze(table_, entry);
    PMFUSE_TRY(check_deletable(table_, id, entry, force));
    Call call = PMFUSE_TRY(volume_.begin_call(directory, Operation::kRmdir));
    try {
      PMFUSE_TRY(with_transaction(call, [&](Transaction& transaction) {
        return remove_gate(transaction, directory, name, id);
      }));
    } catch (...) {
      return call.fail();
    }
    // The coffer's inode numbers go stale here. Its pending records are dropped, and its threads
    // end.
    entry.coffer.reset();
    entry.is_broken = false;
  }
  if (!table_.extents.release_coffer(id)) return refuse(EIO);
  return {};
}

Result<std::string> CofferAdmin::path_of_coffer(CofferId id, bool may_wait, Ino top) {
  constexpr std::size_t kPathBytesMax = 1 << 20;  // Only damage, by making a loop, gets there.
  std::string path;
  const Offset goal = table_.pool.offset_of(top);
  for (Offset at = root_inode_at(id); at != goal;) {
    if (id == table_.pool.root_coffer()) return refuse(ENOENT);
    at = table_.gate_of(id);
    id = table_.extents.owner(extent_of(at));
    Call call = PMFUSE_TRY(may_wait ? table_.enter(id) : table_.try_enter(id));
    try {
      PMFUSE_TRY(lock_or_refuse(call, call.fs.rename_lock, LockMode::kWrite, may_wait));
      const WriteLock lock(call, call.fs.rename_lock, std::adopt_lock);
      if (!table_.coffer_behind(at)) return refuse(ESTALE);
      while (at != root_inode_at(id) && at != goal) {
        path.insert(0, '/' + PMFUSE_TRY(step_up(call, at, may_wait)));
        if (path.size() > kPathBytesMax) return refuse(ELOOP);
      }
    } catch (...) {
      return call.fail();
    }
  }
  return path.empty() ? "/" : path;
}

}  // namespace pmfuse
