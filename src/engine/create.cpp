// Adding and removing names. Engine::create is the place to start reading: it builds a Change,
// whose record persist/round.cpp later makes durable.
#include <shared_mutex>

#include "engine/coffers.h"
#include "engine/engine.h"
#include "engine/lock_set.h"
#include "engine/rules.h"

namespace pmfuse {
namespace {

// Lets others find a new inode, and gives the engine's caller the reference to it.
Stat give_to_caller(Coffer& coffer, Pin& node) {
  const Stat stat = coffer.stat_of(*node);
  coffer.hand_over(*node);
  node.keep();
  return stat;
}

// `link_target` is for a symlink.
Result<Stat> create_named(Coffer& coffer, Ino directory_ino, std::string_view name,
                          std::uint32_t mode, const Creator& creator, std::uint32_t device,
                          std::string_view link_target) {
  const Pin directory = PMFUSE_TRY(coffer.pin_directory(directory_ino));
  const std::scoped_lock lock(*directory);
  const Result<NameIndex::Place> place = place_for_new_name(coffer.view(), *directory, name);
  if (!place) return refuse(place.error());
  if (S_ISDIR(mode) && directory->attributes().link_count == kLinkCountMax) return refuse(EMLINK);

  Change change(coffer);
  PmAttributes& directory_attributes = change.edit_modified(*directory).attributes;
  Pin node = new_inode_in(change, *directory, mode, creator);
  PmAttributes& attributes = change.edit(*node).attributes;
  attributes.link_count = 1;
  if (S_ISDIR(mode)) {
    attributes.link_count = 2;
    ++directory_attributes.link_count;
    change.draft().set(parent_link_of(node->offset), Pointer(directory->offset));
  } else if (S_ISLNK(mode)) {
    ContentEditor(change.draft(), node->offset, attributes, false)
        .write(0, std::as_bytes(std::span(link_target)));
  } else if (S_ISCHR(mode) || S_ISBLK(mode)) {
    attributes.device = device;
  } else if (S_ISREG(mode) && (attributes.flags & PmAttributes::kHinted) == 0) {
    attributes.flags |= coffer.coffers.extensions.temperature_of(name);
  }
  entries_of(*directory).put(change.draft(), *place, target_of(*node));
  change.commit();
  return give_to_caller(coffer, node);
}

Result<> remove_name(Coffer& coffer, Ino directory_ino, std::string_view name, bool is_rmdir) {
  PMFUSE_TRY(check_name(name));
  LockSet locks;
  Node& directory = locks.add(PMFUSE_TRY(coffer.pin_directory(directory_ino)));
  const View view = coffer.view();
  while (true) {
    const NameIndex::Place place = entries_of(directory).locate(view, name);
    if (place.entry == 0) return refuse(ENOENT);
    Node& node = locks.add(coffer.pin_target(directory, place.target));
    if (!locks.held_throughout()) continue;

    if (node.is_directory() != is_rmdir) return refuse(is_rmdir ? ENOTDIR : EISDIR);
    if (node.is_gate()) return refuse(EBUSY);
    if (is_rmdir && !entries_of(node).is_empty(view)) return refuse(ENOTEMPTY);
    Change change(coffer);
    change.edit_modified(directory);
    drop_link(change, directory, node);
    NameIndex::remove(change.draft(), place);
    // An inode with no name goes with its last reference. If that is ours, one record does both.
    if (change.edit(node).attributes.link_count == 0 && coffer.retire_if_unshared(node)) {
      try {
        free_inode(change, node);
      } catch (const Damage&) {
        coffer.hand_over(node);  // It keeps its name.
        throw;
      }
    }
    change.commit();
    return {};
  }
}

}  // namespace

Result<Stat> Engine::create(Ino directory, std::string_view name, std::uint32_t mode,
                            const Creator& creator, std::uint32_t device) {
  const bool is_known = S_ISREG(mode) || S_ISDIR(mode) || S_ISCHR(mode) || S_ISBLK(mode) ||
                        S_ISFIFO(mode) || S_ISSOCK(mode);
  if (!is_known) return refuse(EINVAL);
  const Operation operation = S_ISDIR(mode) ? Operation::kMkdir : Operation::kCreate;
  return coffers_->run_change(directory, operation, [&](Coffer& coffer) {
    return create_named(coffer, directory, name, mode, creator, device, {});
  });
}

Result<Stat> Engine::symlink(Ino directory, std::string_view name, std::string_view target,
                             const Creator& creator) {
  if (target.empty()) return refuse(ENOENT);
  if (target.size() > kSymlinkBytesMax) return refuse(ENAMETOOLONG);
  return coffers_->run_change(directory, Operation::kSymlink, [&](Coffer& coffer) {
    return create_named(coffer, directory, name, S_IFLNK | ACCESSPERMS, creator, 0, target);
  });
}

Result<Stat> Engine::create_unnamed(Ino directory_ino, std::uint32_t mode, const Creator& creator) {
  return coffers_->run_change(
      directory_ino, Operation::kCreate, [&](Coffer& coffer) -> Result<Stat> {
        const Pin directory = PMFUSE_TRY(coffer.pin_directory(directory_ino));
        const std::shared_lock lock(*directory);
        Change change(coffer);
        Pin node = new_inode_in(change, *directory, S_IFREG | (mode & ALLPERMS), creator);
        node->is_linkable = true;
        change.commit();
        return give_to_caller(coffer, node);
      });
}

Result<Stat> Engine::link(Ino ino, Ino directory_ino, std::string_view name) {
  if (coffer_of(ino) != coffer_of(directory_ino)) return refuse(EXDEV);
  return coffers_->run_change(ino, Operation::kLink, [&](Coffer& coffer) -> Result<Stat> {
    Pin for_caller = PMFUSE_TRY(coffer.pin(ino));
    LockSet locks;
    Node& directory = locks.add(PMFUSE_TRY(coffer.pin_directory(directory_ino)));
    Node& node = locks.add(PMFUSE_TRY(coffer.pin(ino)));
    const NameIndex::Place place = PMFUSE_TRY(place_for_new_name(coffer.view(), directory, name));
    if (node.is_directory()) return refuse(EPERM);
    if (node.attributes().link_count == 0 && !node.is_linkable) return refuse(ENOENT);
    if (node.attributes().link_count == kLinkCountMax) return refuse(EMLINK);

    Change change(coffer);
    change.edit_modified(directory);
    ++change.edit_changed(node).attributes.link_count;
    entries_of(directory).put(change.draft(), place, target_of(node));
    change.commit();
    node.is_linkable = false;
    for_caller.keep();
    return coffer.stat_of(node);
  });
}

Result<> Engine::unlink(Ino directory, std::string_view name) {
  return coffers_->run_change(directory, Operation::kUnlink, [&](Coffer& coffer) {
    return remove_name(coffer, directory, name, false);
  });
}

Result<> Engine::rmdir(Ino directory, std::string_view name) {
  return coffers_->run_change(directory, Operation::kRmdir, [&](Coffer& coffer) {
    return remove_name(coffer, directory, name, true);
  });
}

}  // namespace pmfuse
