// All that differs between a file system that one process has to itself and one that several
// processes change at once. The rest of the core is written against this interface, and each call
// is handed the Coordination that it must use.
//
// fs/single_process.h is the implementation to read first: plain locks, reference counts and free
// lists. The other one keeps the same things in shared memory, and lies outside the core.
#pragma once

#include <cerrno>

#include "core/alloc/allocator.h"
#include "core/fs/types.h"

namespace pmfuse {

class Call;
class Intent;
struct CachedInode;
struct InodeUpdate;

enum class LockMode { kRead, kWrite };

// Why a caller believes that an inode exists. One process can always tell for itself, but with
// several, an inode may be half made or half destroyed by another.
enum class PinSource {
  kName,    // An entry of a directory that the caller has locked.
  kNumber,  // The allocation maps.
  kPin,     // Nothing, unless another process has it pinned.
  kOrphan,  // Nothing, unless it has no name and is waiting to be destroyed.
};

// What a call does to an inode.
enum class Change {
  kContent,  // It writes to a file, or adds or removes a directory's entries.
  kOther,
};

// The error of a call that must be left to another process, which keeps a cache of the inode.
inline constexpr int kCachedElsewhere = EREMOTE;

// Ends a call that has changed nothing: by default, one that gives up waiting for another process.
struct CallAborted {
  int error = ENOTCONN;
};

class Coordination {
 public:
  Coordination(Allocator& own_allocator, bool is_single)
      : allocator(own_allocator), is_single_process(is_single) {}
  virtual ~Coordination() = default;
  Coordination(const Coordination&) = delete;
  Coordination& operator=(const Coordination&) = delete;

  // Inode locks. Once an inode is locked, its cached state is current. Locking may throw Damage.

  virtual void lock(CachedInode& inode, LockMode mode) = 0;
  [[nodiscard]] virtual bool try_lock(CachedInode& inode, LockMode mode) = 0;
  virtual void unlock(CachedInode& inode, LockMode mode) = 0;
  // Lets the holder of a file's read lock overwrite that range until it unlocks. One process uses
  // RangeLocks instead.
  [[nodiscard]] virtual bool try_lock_range(const CachedInode& /*file*/, FileRange /*range*/) {
    return false;
  }

  // What others' caches allow, for a locked inode.

  virtual bool may_change(const CachedInode& /*inode*/, Change /*change*/) { return true; }
  virtual bool may_read_content(const CachedInode& /*file*/) { return true; }

  // References.

  // Adds a reference, and loads the inode if it is not cached. Null if there is no such inode.
  virtual CachedInode* pin(Offset inode, PinSource source) = 0;
  // Destroys the inode if it has no name and these were its last references.
  virtual void unpin(Call& call, CachedInode& inode, std::uint64_t references) = 0;
  // If the caller has the only reference to a locked inode, nobody can get another from now on.
  [[nodiscard]] virtual bool retire_if_unused(CachedInode& inode) = 0;

  // Changes.

  // For an inode that has just been allocated. Returns its generation.
  virtual std::uint64_t start_inode(Offset inode) = 0;
  // Lets others find a new inode, once its transaction is published.
  virtual void finish_inode(CachedInode& inode) = 0;
  // The inode's cached state has changed, and the durable view is about to.
  virtual void announce(CachedInode& inode, InodeUpdate& update) = 0;
  // A rename is about to take the locked inode to another directory.
  virtual void announce_move(const CachedInode& /*inode*/, const CachedInode& /*directory*/) {}
  virtual Intent take_intent_slot() = 0;

  virtual void end_call() = 0;
  // The call has run out of space, or met damage. It may do so more than once.
  virtual void note_error(int /*error*/) {}

  Allocator& allocator;
  // If so, a lock in this process's own memory is enough to keep everyone out.
  const bool is_single_process;
};

}  // namespace pmfuse
