// Rename. It usually changes two links, the one to the new entry and the one past the old, and
// they must land together. Its record is then committed through an intent (persist/intent.h). A
// crash before the intent's fence leaves one name or the other, never both or neither, and a crash
// after it leaves the new name. If one link does both jobs, as among the first few names of a
// directory, that word is atomic as it is.
#include <cstdio>

#include "core/fs/engine.h"
#include "core/fs/inode_ops.h"

namespace pmfuse {
namespace {

// One of the two names, with its directory and its inode locked.
struct End {
  CachedInode& directory;
  NameIndex::Position position;
  CachedInode* inode;  // Null if the name is absent.

  bool is_directory() const { return inode != nullptr && inode->is_directory(); }
};

End lock_end(Call& call, LockSet& locks, CachedInode& directory, std::string_view name) {
  End end{directory, entries_of(directory).locate(call.fs.view(), name), nullptr};
  if (end.position.entry != 0)
    end.inode = &locks.add(call.pin_target(directory, end.position.target));
  return end;
}

// The caller holds the rename lock, and `directory` has not been removed.
bool is_within(const FileSystem& fs, Offset directory, const CachedInode& ancestor) {
  Offset milestone = 0;  // Meeting this directory again means that damage has made a loop.
  std::uint64_t steps = 0;
  for (Offset at = directory; at != fs.root();) {
    if (at == ancestor.offset) return true;
    if (at == milestone) throw Damage{at, "a directory is its own ancestor"};
    if (std::has_single_bit(++steps)) milestone = at;
    at = fs.parent_of(at);
  }
  return false;
}

Result<> check_rename(const FileSystem& fs, const End& from, const End& to, unsigned flags) {
  const bool exchange = (flags & RENAME_EXCHANGE) != 0;
  if (from.inode == nullptr || to.directory.attributes().link_count == 0) return refuse(ENOENT);
  if (to.inode == nullptr && exchange) return refuse(ENOENT);
  if (to.inode != nullptr && (flags & RENAME_NOREPLACE) != 0) return refuse(EEXIST);
  if (to.position.collides) return refuse(EOVERFLOW);

  if (&from.directory != &to.directory) {
    if (from.is_directory() && is_within(fs, to.directory.offset, *from.inode))
      return refuse(EINVAL);
    if (to.is_directory() && is_within(fs, from.directory.offset, *to.inode))
      return refuse(exchange ? EINVAL : ENOTEMPTY);
    const auto overflows = [](const End& source, const End& destination) {
      return source.is_directory() && !destination.is_directory() &&
             destination.directory.attributes().link_count == kLinkCountMax;
    };
    if (overflows(from, to) || (exchange && overflows(to, from))) return refuse(EMLINK);
  }
  if (to.inode == from.inode) return {};
  PMFUSE_TRY(check_may_lose_name(fs, from.directory, *from.inode));
  if (to.inode == nullptr) return check_mutable(to.directory.flags());
  PMFUSE_TRY(check_may_lose_name(fs, to.directory, *to.inode));
  if (exchange) return {};
  if (from.is_directory() != to.is_directory())
    return refuse(from.is_directory() ? ENOTDIR : EISDIR);
  if (to.inode->is_mount_point()) return refuse(EBUSY);
  if (to.is_directory() && !entries_of(*to.inode).is_empty(fs.view())) return refuse(ENOTEMPTY);
  return {};
}

// Gives the inode at `source` the name at `destination`.
void move(Transaction& transaction, const End& source, const End& destination) {
  entries_of(destination.directory)
      .put(transaction.draft(), destination.position, source.inode->pointer());
  transaction.edit_changed(*source.inode);
  if (&source.directory != &destination.directory)
    transaction.call.coordination.announce_move(*source.inode, destination.directory);
  if (!source.is_directory()) return;
  // Two moves that share no inode can still make a cycle if only the later survives. And an fsync
  // needs the path to its file, but has no list of the directories on it.
  transaction.join_directory_renames();
  transaction.void_paths_through(*source.inode);
  if (&source.directory == &destination.directory) return;
  transaction.draft().set(parent_link_of(source.inode->offset),
                          Pointer(destination.directory.offset));
  std::uint32_t& source_link_count = transaction.edit(source.directory).attributes.link_count;
  if (source_link_count <= 2) throw Damage{source.directory.offset, "a link count is too low"};
  --source_link_count;
  ++transaction.edit(destination.directory).attributes.link_count;
}

void apply_rename(Transaction& transaction, const End& from, const End& to, unsigned flags,
                  const Creator& creator) {
  transaction.edit_modified(from.directory);
  transaction.edit_modified(to.directory);
  move(transaction, from, to);
  if ((flags & RENAME_EXCHANGE) != 0) {
    move(transaction, to, from);
    transaction.publish();
    return;
  }
  if (to.inode != nullptr) drop_link(transaction, to.directory, *to.inode);

  // If the new entry has joined the old one's chain, another link may now point to the old entry.
  const bool shares_chain =
      to.inode == nullptr && from.position.head_link() == to.position.head_link();
  const NameIndex::Position old_position =
      shares_chain ? entries_of(from.directory).locate(transaction.draft(), from.position.name)
                   : from.position;
  if (old_position.entry == 0) throw Damage{from.position.entry, "name out of place"};
  if ((flags & RENAME_WHITEOUT) == 0) {
    NameIndex::remove(transaction.draft(), old_position);
    transaction.publish();
    return;
  }
  const Pin whiteout = new_inode_in(transaction, from.directory, S_IFCHR, creator);
  transaction.edit(*whiteout).attributes.link_count = 1;
  entries_of(from.directory).put(transaction.draft(), old_position, whiteout->pointer());
  transaction.publish();
  transaction.call.coordination.finish_inode(*whiteout);
}

// True if the path to another coffer leads through that end.
bool leads_to_mount_point(const FileSystem& fs, const End& end) {
  return end.is_directory() && std::ranges::any_of(fs.host.mount_points(), [&](Offset mount_point) {
           return is_within(fs, mount_point, *end.inode);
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
  Call call = PMFUSE_TRY(begin_call(from_ino, Operation::kRename));
  if (call.fs.pool.offset_of(to_ino) == 0) return refuse(EXDEV);
  try {
    return with_transaction(call, [&](Transaction& transaction) -> Result<> {
      LockSet locks(call);
      CachedInode& from_directory = locks.add(PMFUSE_TRY(call.pin_directory(from_ino)));
      CachedInode& to_directory =
          to_ino == from_ino ? from_directory : locks.add(PMFUSE_TRY(call.pin_directory(to_ino)));
      while (true) {
        const End from = lock_end(call, locks, from_directory, from_name);
        const End to = lock_end(call, locks, to_directory, to_name);
        if (from.is_directory() || to.is_directory()) locks.add_rename_lock();
        if (!locks.held_throughout()) continue;

        PMFUSE_TRY(check_rename(call.fs, from, to, flags));
        // Two names of one file: POSIX has it that nothing happens.
        if (from.inode == to.inode) return {};
        const bool moves_coffer =
            leads_to_mount_point(call.fs, from) || leads_to_mount_point(call.fs, to);
        apply_rename(transaction, from, to, flags, creator);
        // An fsync in that coffer needs its path, and must not have to wait for this coffer.
        return moves_coffer ? call.fs.persister.persist(call.fs.last_directory_rename) : Result<>();
      }
    });
  } catch (...) {
    return call.fail();
  }
}

}  // namespace pmfuse
