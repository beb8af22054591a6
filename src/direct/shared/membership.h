// One process's part in a shared coffer, be it the daemon or a client.
//
// The coffer is in sync mode, so its durable view is all its state, and is consistent whenever a
// process dies. What the processes add is a SharedBlock, in which they exclude one another, and a
// DaemonService, which hands out what only the daemon has.
//
// An inode is the kernel's or the clients', never both. A client may read any inode, but changes
// one only while the kernel does not hold it, or has been made to cache nothing of it by a lease.
// It checks with the inode locked. The daemon marks an inode as held before it first locks it.
#pragma once

#include <cerrno>
#include <chrono>
#include <optional>

#include "core/alloc/allocator.h"
#include "core/alloc/extent_table.h"
#include "direct/shared/block.h"
#include "direct/shared/mount_block.h"

namespace pmfuse {

// What a client is told when a call must go through the mount, since the inode is the kernel's.
inline constexpr int kUseTheMount = kCachedElsewhere;

// The daemon, as the coffer needs it. In a client these throw CallAborted once the daemon has gone.
class DaemonService {
 public:
  static constexpr std::uint64_t kGenerationsPerGrant = 4096;

  virtual ~DaemonService() = default;
  // The extent is claimed on the medium, and is in the block's list.
  virtual std::optional<std::uint32_t> grant_extent() = 0;
  // For a whole extent to which nothing points any more.
  virtual void release_extent(std::uint32_t extent) = 0;
  // Returns the first, which is a multiple of their number. All are below the durable limit.
  virtual std::uint64_t grant_generations() = 0;
  // Has another coffer give an extent back to the pool.
  virtual bool make_room() = 0;
  virtual ExtentTable::Balance balance() = 0;
  // Empty if a map is damaged.
  virtual std::optional<SpaceManager::Usage> usage() = 0;
  virtual bool is_alive() const = 0;
  // A client may start no call meanwhile, as in a halt.
  virtual bool is_restarting() const { return false; }
  // Asked every few milliseconds by a thread that waits for another process's lock or call slot.
  virtual bool keeps_waiting() const { return is_alive(); }
};

struct Membership {
  bool is_daemon() const { return client == 0; }
  InodeEntry& entry(Offset inode) const { return block.entry(inode); }
  ClientRecord& record() const { return block.header().clients[client]; }

  bool is_kernels(Offset inode) const { return mount.held().has(inode); }
  bool is_open_to(Change change, Offset inode) const {
    return !is_kernels(inode) || (change == Change::kContent && entry(inode).is_leased);
  }
  bool may_have_dirty_pages(Offset inode) const {
    return mount.writable().has(inode) && !entry(inode).is_leased;
  }

  // Empty if the daemon has gone or has cut this client off, or if all call slots are taken and the
  // thread may not wait or has given up.
  enum class IfTaken { kWait, kRefuse };
  std::optional<unsigned> take_slot(IfTaken if_taken) const;
  void release_slot(unsigned slot) const { block.header().call_slots[slot].release(); }
  // Counts as the end of one call and the start of the next.
  void renew_slot(unsigned slot) const;
  // A bit for each call slot that the client holds.
  std::uint32_t slots_of(unsigned holder) const;
  // Waits while a client's call in that slot is overwriting the file. Throws CallAborted.
  void await_overwrite(unsigned slot, Offset file) const;

  using Calls = std::array<std::uint64_t, kIntentSlotCount>;
  Calls running_calls() const;
  bool have_ended(const Calls& calls) const;
  // False if some call that is running now does not end in time, as when its process is stopped.
  [[nodiscard]] bool await_running_calls(std::chrono::milliseconds patience) const;

  Pool pool;
  SharedBlock block;
  MountBlock mount;
  unsigned client;
  DaemonService& daemon;
};

}  // namespace pmfuse
