// Making and deleting coffers. A coffer hangs from a gate: an empty directory in its parent, which
// lookup crosses. The gate's name and the link to it in the coffer's header change in one intent,
// and that is the commit point. Before it, and after its removal, the coffer is only leaked space.
#include "engine/cleaning.h"
#include "engine/coffers.h"
#include "engine/engine.h"
#include "engine/lock_set.h"
#include "engine/rules.h"
#include "format/home.h"
#include "structures/xattrs.h"

namespace pmfuse {
namespace {

// Commits a change to a gate, and returns once it is durable. It joins the directory renames, so
// that the path to the gate is durable too: an fsync inside the coffer never waits for the parent.
void commit_gate(Coffer& parent, Change& change) {
  change.join_directory_renames();
  change.commit();
  if (!parent.persister.persist(parent.last_directory_rename)) throw Damage(kMediumFailed);
}

// Makes a durable coffer with no gate, whose root has all that the gate has inherited.
std::unique_ptr<Coffer> build_coffer(Coffers& coffers, CofferId id, const CofferSettings& settings,
                                     Change& change, Node& gate) {
  Medium& medium = coffers.pool.medium();
  const InodeState& inherited = change.edit(gate);
  PmAttributes attributes = inherited.attributes;
  attributes.xattr_bytes = 0;
  write_home(medium, FlushSite::kNewCoffer, id,
             {.quota_extents = seal(extents_for(settings.quota_bytes)),
              .mode = seal(static_cast<std::uint64_t>(settings.mode))},
             attributes, coffers.generations->take());
  if (!medium.fence(FenceSite::kNewCoffer) || !coffers.extents->store_owner(id, {&id, 1}))
    throw Damage(kMediumFailed);

  std::unique_ptr<Coffer> coffer = coffers.open(id);
  const Xattrs xattrs(gate.offset);
  xattrs.for_each_name(change.draft(), inherited, [&](std::string_view name) {
    const Sitting sitting(coffer->sharing.get());
    const Pin root = coffer->try_pin(root_inode_at(id));
    const std::scoped_lock lock(*root);
    Change copy(*coffer);
    Xattrs(root->offset)
        .set(copy.draft(), copy.edit(*root), name, *xattrs.get(change.draft(), inherited, name));
    copy.commit();
  });
  if (!coffer->persister.drain()) throw Damage(kMediumFailed);
  return coffer;
}

// `home` is where the coffer is to be, if an extent could be had.
Result<CofferId> add_gate(Coffer& parent, Ino directory_ino, std::string_view name,
                          std::uint32_t mode, const Creator& creator,
                          const CofferSettings& settings, std::optional<CofferId> home) {
  if (parent.mode == CofferMode::kDirect) return refuse(EPERM);
  const std::scoped_lock rename_lock(parent.rename_lock);
  const Pin directory = PMFUSE_TRY(parent.pin_directory(directory_ino));
  const std::scoped_lock lock(*directory);
  const NameIndex::Place place = PMFUSE_TRY(place_for_new_name(parent.view(), *directory, name));
  if (directory->attributes().link_count == kLinkCountMax) return refuse(EMLINK);
  if (!home) return refuse(ENOSPC);

  Change change(parent);
  ++change.edit_modified(*directory).attributes.link_count;
  const Pin gate = new_inode_in(change, *directory, S_IFDIR | (mode & ALLPERMS), creator);
  change.edit(*gate).attributes.link_count = 2;
  change.draft().set(parent_link_of(gate->offset), Pointer(directory->offset));
  entries_of(*directory).put(change.draft(), place, target_of(*gate));

  // Nothing needs space from here on, so the step will not be tried again.
  Coffers& coffers = parent.coffers;
  std::unique_ptr<Coffer> coffer = build_coffer(coffers, *home, settings, change, *gate);
  PmAttributes& attributes = change.edit(*gate).attributes;
  attributes.flags |= PmAttributes::kGate;
  attributes.device = *home;
  change.draft().set(gate_link_at(*home), Pointer(gate->offset));
  commit_gate(parent, change);

  Cell& cell = coffers.make_cell(*home);
  const Freeze freeze(coffers, cell);
  cell.coffer = std::move(coffer);
  coffers.set_gate(*home, gate->offset);
  parent.hand_over(*gate);
  return *home;
}

Result<> remove_gate(Coffer& parent, Ino directory_ino, std::string_view name, CofferId id) {
  LockSet locks;
  locks.add_rename_lock(parent);
  Node& directory = locks.add(PMFUSE_TRY(parent.pin_directory(directory_ino)));
  while (true) {
    const NameIndex::Place place = entries_of(directory).locate(parent.view(), name);
    // It may have been renamed since it was found.
    if (place.entry == 0 || place.target.offset() != parent.coffers.gate_of(id))
      return refuse(ENOENT);
    Node& gate = locks.add(parent.pin_target(directory, place.target));
    if (!locks.held_throughout()) continue;

    Change change(parent);
    change.edit_modified(directory);
    drop_link(change, directory, gate);
    NameIndex::remove(change.draft(), place);
    change.draft().set(gate_link_at(id), Pointer());
    commit_gate(parent, change);
    parent.coffers.remove_gate(id);
    return {};
  }
}

// The coffer is frozen.
Result<> check_deletable(Coffers& coffers, CofferId id, const Cell& cell, bool force) {
  if (!coffers.gates_in(id).empty()) return refuse(ECHILD);
  if (cell.coffer && (cell.coffer->clients.numbers != 0 || !cell.coffer->held_inodes().empty()))
    return refuse(EBUSY);
  if (force) return {};
  if (!cell.coffer) return refuse(ENOTEMPTY);
  Coffer& coffer = *cell.coffer;
  return coffer.run(Operation::kRmdir, [&]() -> Result<> {
    if (!NameIndex(root_link_of(root_inode_at(id))).is_empty(coffer.view()))
      return refuse(ENOTEMPTY);
    return {};
  });
}

// The name of a directory in its parent, which becomes `directory`.
Result<std::string> step_up(Coffer& coffer, Offset& directory) {
  const Offset child = directory;
  directory = coffer.pool.checked(coffer.view().get(parent_link_of(child)).bits(), kInodeBytes);
  const Pin parent = PMFUSE_TRY(coffer.pin_directory(coffer.ino_of(directory)));
  const std::shared_lock lock(*parent);
  std::string name;
  entries_of(*parent).scan(coffer.view(), 0, [&](const NameIndex::Entry& entry) {
    if (entry.target.offset() == child) name = entry.name;
    return name.empty();
  });
  if (name.empty()) throw Damage{child, "a directory has another parent"};
  return name;
}

}  // namespace

Result<CofferId> Engine::create_coffer(Ino directory, std::string_view name, std::uint32_t mode,
                                       const Creator& creator, const CofferSettings& settings) {
  Coffers& coffers = *coffers_;
  if (settings.quota_bytes > kPoolBytesMax) return refuse(EINVAL);
  const std::scoped_lock lock(coffers.creation_mutex);
  if (coffers.ids().size() >= kCoffersMax) return refuse(EMLINK);
  std::optional<CofferId> home = coffers.extents->take_home();
  while (!home && make_room(coffers, nullptr)) home = coffers.extents->take_home();
  const Result<CofferId> made =
      coffers.run_change(directory, Operation::kMkdir, [&](Coffer& parent) {
        return add_gate(parent, directory, name, mode, creator, settings, home);
      });
  // A home that has been claimed by now stays until the next mount.
  if (!made && home) coffers.extents->reread(*home);
  return made;
}

Result<> Engine::delete_coffer(Ino directory, std::string_view name, bool force) {
  Coffers& coffers = *coffers_;
  PMFUSE_TRY(check_name(name));
  const std::scoped_lock lock(coffers.creation_mutex);
  const CofferId id = PMFUSE_TRY(find_coffer(directory, name));
  Cell& cell = *coffers.cell_of(id);
  {
    const Freeze freeze(coffers, cell);
    PMFUSE_TRY(check_deletable(coffers, id, cell, force));
    PMFUSE_TRY(coffers.run_change(directory, Operation::kRmdir, [&](Coffer& parent) {
      return remove_gate(parent, directory, name, id);
    }));
    // Its numbers go stale here. Its pending records are dropped, and its threads end.
    cell.coffer.reset();
    cell.is_broken = false;
  }
  if (!coffers.extents->release_coffer(id)) return refuse(EIO);
  return {};
}

Result<CofferId> Engine::find_coffer(Ino directory_ino, std::string_view name) {
  Coffers& coffers = *coffers_;
  if (name == ".") {
    const CofferId id = coffers.coffer_of(directory_ino);
    if (coffers.offset_of(directory_ino) != root_inode_at(id)) return refuse(EINVAL);
    return id;
  }
  PMFUSE_TRY(check_name(name));
  return coffers.run(directory_ino, Operation::kLookup, [&](Coffer& parent) -> Result<CofferId> {
    const Pin directory = PMFUSE_TRY(parent.pin_directory(directory_ino));
    const Pin gate = PMFUSE_TRY(find_in(parent, *directory, name));
    const std::shared_lock lock(*gate);
    if (!gate->is_gate()) return refuse(EINVAL);
    return coffer_behind(parent, *gate);
  });
}

Result<std::string> Engine::path_of_coffer(CofferId id) {
  Coffers& coffers = *coffers_;
  constexpr std::size_t kPathBytesMax = 1 << 20;  // Only damage, by making a loop, gets there.
  std::string path;
  while (id != coffers.pool.root_coffer()) {
    Offset at = coffers.gate_of(id);
    id = coffers.extents->owner(extent_of(at));
    const auto climb = [&](Coffer& parent) -> Result<> {
      const std::scoped_lock lock(parent.rename_lock);
      if (!coffers.coffer_behind(at)) return refuse(ESTALE);
      while (at != root_inode_at(id)) {
        path.insert(0, '/' + PMFUSE_TRY(step_up(parent, at)));
        if (path.size() > kPathBytesMax) return refuse(ELOOP);
      }
      return {};
    };
    PMFUSE_TRY(coffers.run(coffers.ino_of(at), Operation::kLookup, climb));
  }
  return path.empty() ? "/" : path;
}

}  // namespace pmfuse
