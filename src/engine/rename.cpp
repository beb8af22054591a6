// Rename. All that it changes is one record, so it is persisted as one word or one intent: after a
// crash the file has the old name or the new, never both or neither.
#include <cstdio>

#include "engine/coffers.h"
#include "engine/engine.h"
#include "engine/lock_set.h"
#include "engine/rules.h"

namespace pmfuse {
namespace {

// One of the two names, with its directory and its inode locked.
struct End {
  Node& directory;
  NameIndex::Place place;
  Node* node;  // Null if the name is absent.

  bool is_directory() const { return node != nullptr && node->is_directory(); }
};

End lock_end(Coffer& coffer, LockSet& locks, Node& directory, std::string_view name) {
  End end{directory, entries_of(directory).locate(coffer.view(), name), nullptr};
  if (end.place.entry != 0) end.node = &locks.add(coffer.pin_target(directory, end.place.target));
  return end;
}

// The caller holds the rename lock, and `directory` has not been removed.
bool is_within(const Coffer& coffer, Offset directory, const Node& ancestor) {
  const View view = coffer.view();
  Offset milestone = 0;  // Meeting it again means that damage has made a loop.
  std::uint64_t steps = 0;
  for (Offset at = directory; at != root_inode_at(coffer.id);) {
    if (at == ancestor.offset) return true;
    if (at == milestone) throw Damage{at, "a directory is its own ancestor"};
    if (std::has_single_bit(++steps)) milestone = at;
    at = coffer.pool.checked(view.get(parent_link_of(at)).bits(), kInodeBytes);
  }
  return false;
}

Result<> check_rename(const Coffer& coffer, const End& from, const End& to, unsigned flags) {
  const bool exchange = (flags & RENAME_EXCHANGE) != 0;
  if (from.node == nullptr || to.directory.attributes().link_count == 0) return refuse(ENOENT);
  if (to.node == nullptr && exchange) return refuse(ENOENT);
  if (to.node != nullptr && (flags & RENAME_NOREPLACE) != 0) return refuse(EEXIST);
  if (to.place.collides) return refuse(EOVERFLOW);

  if (&from.directory != &to.directory) {
    if (from.is_directory() && is_within(coffer, to.directory.offset, *from.node))
      return refuse(EINVAL);
    if (to.is_directory() && is_within(coffer, from.directory.offset, *to.node))
      return refuse(exchange ? EINVAL : ENOTEMPTY);
    const auto overflows = [](const End& source, const End& destination) {
      return source.is_directory() && !destination.is_directory() &&
             destination.directory.attributes().link_count == kLinkCountMax;
    };
    if (overflows(from, to) || (exchange && overflows(to, from))) return refuse(EMLINK);
  }
  if (to.node == nullptr || to.node == from.node || exchange) return {};
  if (from.is_directory() != to.is_directory())
    return refuse(from.is_directory() ? ENOTDIR : EISDIR);
  if (to.node->is_gate()) return refuse(EBUSY);
  if (to.is_directory() && !entries_of(*to.node).is_empty(coffer.view())) return refuse(ENOTEMPTY);
  return {};
}

// Gives the inode at `source` the name at `destination`.
void move(Change& change, const End& source, const End& destination) {
  entries_of(destination.directory).put(change.draft(), destination.place, target_of(*source.node));
  change.edit_changed(*source.node);
  if (!source.is_directory()) return;
  // Two moves that share no inode can still make a cycle if only the later survives. And an fsync
  // needs the path to its file, but has no list of the directories on it.
  change.join_directory_renames();
  change.void_paths_through(*source.node);
  if (&source.directory == &destination.directory) return;
  change.draft().set(parent_link_of(source.node->offset), Pointer(destination.directory.offset));
  std::uint32_t& source_link_count = change.edit(source.directory).attributes.link_count;
  if (source_link_count <= 2) throw Damage{source.directory.offset, "a link count is too low"};
  --source_link_count;
  ++change.edit(destination.directory).attributes.link_count;
}

void apply_rename(Coffer& coffer, const End& from, const End& to, unsigned flags,
                  const Creator& creator) {
  Change change(coffer);
  change.edit_modified(from.directory);
  change.edit_modified(to.directory);
  move(change, from, to);
  if ((flags & RENAME_EXCHANGE) != 0) {
    move(change, to, from);
    change.commit();
    return;
  }
  if (to.node != nullptr) drop_link(change, to.directory, *to.node);

  // A new entry in the same chain has changed the way to the old one.
  const bool has_moved = to.node == nullptr && from.place.head_link() == to.place.head_link();
  const NameIndex::Place old_place =
      has_moved ? entries_of(from.directory).locate(change.draft(), from.place.name) : from.place;
  if (old_place.entry == 0) throw Damage{from.place.entry, "name out of place"};
  if ((flags & RENAME_WHITEOUT) == 0) {
    NameIndex::remove(change.draft(), old_place);
    change.commit();
    return;
  }
  const Pin whiteout = new_inode_in(change, from.directory, S_IFCHR, creator);
  change.edit(*whiteout).attributes.link_count = 1;
  entries_of(from.directory).put(change.draft(), old_place, target_of(*whiteout));
  change.commit();
  coffer.hand_over(*whiteout);
}

// True if the path to another coffer leads through that end.
bool leads_to_gate(const Coffer& coffer, const End& end) {
  if (!end.is_directory() || !coffer.coffers.has_gates()) return false;
  return std::ranges::any_of(coffer.coffers.gates_in(coffer.id), [&](const Gate& gate) {
    return is_within(coffer, gate.inode, *end.node);
  });
}

}  // namespace

Result<> Engine::rename(Ino from_ino, std::string_view from_name, Ino to_ino,
                        std::string_view to_name, unsigned flags, const Creator& creator) {
  const bool is_known =
      flags == RENAME_EXCHANGE || (flags & ~(RENAME_NOREPLACE | RENAME_WHITEOUT)) == 0;
  if (!is_known) return refuse(EINVAL);
  PMFUSE_TRY(check_name(from_name));
  PMFUSE_TRY(check_name(to_name));
  if (coffer_of(from_ino) != coffer_of(to_ino)) return refuse(EXDEV);
  return coffers_->run_change(from_ino, Operation::kRename, [&](Coffer& coffer) -> Result<> {
    LockSet locks;
    Node& from_directory = locks.add(PMFUSE_TRY(coffer.pin_directory(from_ino)));
    Node& to_directory =
        to_ino == from_ino ? from_directory : locks.add(PMFUSE_TRY(coffer.pin_directory(to_ino)));
    while (true) {
      const End from = lock_end(coffer, locks, from_directory, from_name);
      const End to = lock_end(coffer, locks, to_directory, to_name);
      if (from.is_directory() || to.is_directory()) locks.add_rename_lock(coffer);
      if (!locks.held_throughout()) continue;

      PMFUSE_TRY(check_rename(coffer, from, to, flags));
      // Two names of one file: POSIX has it that nothing happens.
      if (from.node == to.node) return {};
      const bool moves_coffer = leads_to_gate(coffer, from) || leads_to_gate(coffer, to);
      apply_rename(coffer, from, to, flags, creator);
      // An fsync in that coffer needs its path, and must not have to wait for this one.
      return moves_coffer ? coffer.persister.persist(coffer.last_directory_rename) : Result<>();
    }
  });
}

}  // namespace pmfuse
