// A mounted coffer: a subtree with its own extents, allocator, records and error state. The
// engine's operations are written against this.
//
// Lock order: the coffer's cell (engine/coffers.h); the rename lock; inode locks, by offset
// (LockSet); a shard of the node table; range locks; an intent slot; then the locks inside the
// allocator, the backlog and the census. The persister takes no inode lock, so a thread may wait
// for it while holding any.
#pragma once

#include <mutex>
#include <shared_mutex>

#include "alloc/census.h"
#include "base/cpu.h"
#include "engine/node_table.h"
#include "engine/types.h"
#include "persist/recovery.h"

namespace pmfuse {

class Coffer;
class Coffers;

// A reference to a node. Dropping the last can destroy the inode, so unlock the node first.
class Pin {
 public:
  Pin() = default;
  Pin(Coffer& coffer, Node* node) : coffer_(&coffer), node_(node) {}
  Pin(Pin&& other) noexcept : coffer_(other.coffer_), node_(std::exchange(other.node_, nullptr)) {}
  Pin& operator=(Pin&& other) noexcept {
    std::swap(coffer_, other.coffer_);
    std::swap(node_, other.node_);
    return *this;
  }
  ~Pin();

  explicit operator bool() const { return node_ != nullptr; }
  Node& operator*() const { return *node_; }
  Node* operator->() const { return node_; }
  // Hands the reference to the engine's caller, who returns it with forget().
  void keep() { node_ = nullptr; }

 private:
  Coffer* coffer_ = nullptr;
  Node* node_ = nullptr;
};

// How far reclaim has come (engine/reclaim.h).
struct ReclaimProgress {
  struct Cursor {
    Offset inode = 0;  // The one being walked, if any.
    std::uint64_t resume_at = 0;
    std::uint64_t counted = 0;  // Its pages, or its subdirectories.
  };

  std::mutex mutex;  // Held for a step, and taken before all other locks.
  Cursor cursor;
  std::vector<std::uint32_t> extents_to_sweep;
  std::uint64_t reclaimed_bytes = 0;

  // In a direct coffer, which waits at three points for the calls that are running to end.
  bool has_roots = true;
  bool may_sweep = false;
  std::optional<Sharing::Calls> awaited;
};

// What the daemon knows of a direct coffer's clients (engine/clients.h).
struct ClientState {
  std::atomic<std::uint64_t> numbers{0};  // A bit for each. One is added under the cleaning lock.
  // Work for reclaim.
  std::atomic<bool> left_orphans{false};
  std::atomic<bool> left_leaks{false};
};

// What the threads that clean a coffer share (engine/cleaning.h).
struct CleaningState {
  Lock lock;
  std::atomic<unsigned> reclaim_waiters{0};  // Threads that want its space.
  std::atomic<std::uint64_t> moved_pages{0};
  std::atomic<std::uint64_t> returned_extents{0};
};

class Coffer {
 public:
  // Throws Damage if the coffer cannot be opened.
  Coffer(Coffers& all, const Pool& own_pool, const OpenedCoffer& opened_as,
         std::unique_ptr<Sharing> as_client = nullptr);
  ~Coffer();
  // Destroys the orphans, persists everything and marks the coffer clean.
  Result<> close();

  // The latest view. In sync mode that is the durable view.
  View view() const { return {pool, is_sync() ? kNoEpoch : opened.epoch}; }
  bool is_sync() const {
    return mode != CofferMode::kAsync || options.sync || opened.epoch == kNoEpoch;
  }
  bool is_client() const { return sharing && !sharing->is_daemon(); }
  std::uint64_t now() const;
  ExtentTable::Balance balance() const;
  std::uint64_t take_generation();

  Offset offset_of(Ino ino) const;  // 0 for a number that no inode here can have.
  Ino ino_of(Offset inode) const {
    return inode == root_inode_at(pool.root_coffer()) ? kRootIno : inode / kInodeBytes;
  }
  Stat stat_of(const Node& node) const;  // The caller has locked it.

  // Null if there is no such inode.
  Pin try_pin(Offset inode, Evidence evidence = Evidence::kNumber);
  Result<Pin> pin(Ino ino);
  Result<Pin> pin_directory(Ino ino);
  Result<Pin> pin_file(Ino ino);  // A regular file.
  // The inode that an entry of a locked directory names.
  Pin pin_target(const Node& directory, Pointer target);
  void release(Node& node, std::uint64_t references);
  // Gives the engine's caller the reference to a node that is not locked.
  Stat keep(Pin& node) const;
  // If the caller has the only reference to a locked node, nobody can get another.
  [[nodiscard]] bool retire_if_unshared(Node& node);
  // Refuses a client the content of a locked file that the kernel may have pages of.
  Result<> check_uncached(const Node& file) const {
    if (is_client() && sharing->entry(file.offset).cached_opens != 0) return refuse(kUseTheMount);
    return {};
  }
  // Lets others find a new inode, once its change is committed.
  void hand_over(Node& node);
  // In a direct coffer: the inodes with no name whose last holder has died.
  void destroy_stray_orphans();
  // What the engine's callers hold, while no call is running.
  std::vector<HeldInode> held_inodes() const;
  // Adds references to the inode, if it is still there.
  bool hold_again(Offset inode, std::uint64_t generation, std::uint64_t references);

  // Runs an operation. This is where Damage becomes EIO.
  template <class Body>
  auto run(Operation operation, const Body& body) -> decltype(body()) {
    tallies[current_cpu() % tallies.size()]
        .operations[static_cast<std::size_t>(operation)]
        .fetch_add(1, std::memory_order_relaxed);
    try {
      return body();
    } catch (const Damage& damage) {
      health.report(damage);
      return refuse(EIO);
    } catch (const DaemonGone&) {
      return refuse(ENOTCONN);
    }
  }

  // Runs a step that changes something. Space is not free until its removal is durable, so a step
  // that runs out waits for the persister and starts again. After that it turns to other coffers.
  template <class Body>
  auto attempt(const Body& body) -> decltype(body()) {
    bool is_last_try = false;
    for (int tries = 0; !is_last_try; ++tries) {
      if (!health.is_writable()) return refuse(EROFS);
      if (tries > 1) is_last_try = !ask_for_room() || tries == kTriesMax;
      if (tries != 0) {
        await_destructions();
        PMFUSE_TRY(persister.await_drain());
      }
      try {
        return body();
      } catch (const OutOfSpace&) {
        continue;
      }
    }
    return refuse(balance().is_at_quota() ? EDQUOT : ENOSPC);
  }

  // Sets the node's access time if that is due, and runs `body` with the node locked shared. In
  // that order, since `body` may answer a caller whose next call sets the time itself.
  template <class Body>
  auto access(Node& node, bool keep_times, const Body& body) -> decltype(body()) {
    std::shared_lock lock(node);
    if (!keep_times && is_access_due(node)) {
      lock.unlock();
      record_access(node);
      lock.lock();
    }
    return body();
  }

  // Waits until each inode that has lost its last reference has a record that frees it.
  void await_destructions() {
    destruction_done_.wait_until([&] { return destructions_ == 0; });
  }

  struct alignas(kLineBytes) Tally {
    std::array<std::atomic<std::uint64_t>, kOperationCount> operations{};
  };

  Coffers& coffers;
  const MountOptions& options;
  const Pool pool;
  const CofferId id;
  const OpenedCoffer opened;
  CofferMode mode;                         // Changes only while the coffer is frozen.
  const std::unique_ptr<Sharing> sharing;  // Null unless other processes may join.
  Census census;
  Health health;
  const std::unique_ptr<Allocator> allocator;
  IntentSlots slots;
  Persister persister;
  RangeLocks ranges;
  NodeTable nodes;
  ClientState clients;
  ReclaimProgress reclaim;
  CleaningState cleaning;
  std::vector<Tally> tallies;

  // Held by each rename of a directory. It keeps the shape of the tree still while a rename looks
  // for a cycle, and puts those renames in one order, which is the order they persist in. It is
  // a node with no inode, whose offset of 0 puts it first in the lock order.
  Node rename_lock;
  std::atomic<Ticket> last_directory_rename;

 private:
  static constexpr int kTriesMax = 64;  // Other threads may take each extent that it frees.

  bool load(Offset inode, Node& node);
  bool load_shared(Offset inode, Evidence evidence, Node& node);
  void release_shared(Node& node, std::uint64_t references);
  bool settle_clients();
  void destroy(Node& node);
  bool ask_for_room();
  bool is_access_due(const Node& node) const;
  void record_access(Node& node);

  alignas(kLineBytes) std::atomic<unsigned> destructions_{0};
  Signal destruction_done_;
};

inline Pin::~Pin() {
  if (node_ != nullptr) coffer_->release(*node_, 1);
}

inline unsigned cpus_of(const MountOptions& options) {
  return options.cpus != 0 ? options.cpus : cpu_count();
}

// Refuses what cannot be the name of a directory entry.
Result<> check_name(std::string_view name);

// What a directory entry holds.
inline Pointer target_of(const Node& node) { return Pointer(node.offset, node.type >> 12); }

}  // namespace pmfuse
