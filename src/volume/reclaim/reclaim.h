// Gives back the space that a crash left unreachable, while the pool is in use.
//
// It is mark and sweep. The walk takes one inode at a time under its read lock, and a large one in
// pieces; core/alloc/mark_bitmap.h tells how it copes with what changes meanwhile. The walk also
// clears the latest words that the crash left, so that their epoch can be used again. The sweep
// frees what the maps show and the walk did not reach, through ordinary records. Provisional pages
// (provisional_pages.h) are reachable, so the walk itself gives them back. Last, the counts of
// shared pages are made exact (recount.h).
//
// Nothing is freed once damage has been met, or on a read-only mount: the walk still runs, so that
// a file handle can tell a file from a leaked inode. Unfinished work starts over at the next mount.
#pragma once

#include <atomic>
#include <mutex>

#include "core/fs/call.h"

namespace pmfuse {

class Recount;

// One coffer's. The virtual functions are what a shared coffer does differently, since there a
// client's death can leak space at any time (direct/daemon/direct_reclaim.h).
class Reclaim {
 public:
  Reclaim(FileSystem& fs, const ExtentTable& extents);
  virtual ~Reclaim();

  virtual bool is_pending() const { return fs_.marks.is_active(); }
  // True if something may have leaked since marking last began.
  virtual bool must_mark_afresh() const { return false; }
  // For a call that has given up waiting for another process, and so left something unreachable.
  virtual void note_leaks() {}
  // Does a bounded piece of the work. Returns false once there is none left. Any thread may call
  // it.
  virtual bool step(Call& call);
  void finish(Call& call) {
    while (step(call)) {
    }
  }

  // How far the walk has come in one inode.
  struct Cursor {
    Offset inode = 0;
    std::uint64_t resume_at = 0;
    std::uint64_t counted = 0;   // Its pages, or its subdirectories.
    bool has_leftovers = false;  // Provisional pages, or the flag of a mapping.
    std::uint64_t summed = 0;    // After the walk: how far a mapping's checksums have been added.
  };
  // The walk has found a name for the inode.
  virtual void note_name(Offset /*inode*/) {}

  Recount& recount() const { return *recount_; }

  std::atomic<unsigned> waiters{0};  // Threads of other coffers that want the space.

 protected:
  // For when the marks have been lost. No step may be running.
  void forget_progress();

  // These are called with the mutex held.

  virtual bool advance(Call& call);
  // False if the walk should come back to the inode later.
  virtual bool lock_for_walk(Call& call, CachedInode& inode);
  // Whether the walk waits for a thread that is about to destroy an inode.
  virtual bool awaits_destruction() const { return true; }
  virtual bool may_sweep(Call& /*call*/) { return true; }
  // Where the walk does not wait for that: true once every call has ended that was running when
  // this was first asked.
  virtual bool has_grace_passed(const Call& /*call*/) { return true; }
  virtual std::string_view cause() const { return "a crash"; }

  FileSystem& fs_;
  const ExtentTable& extents_;
  std::vector<std::uint32_t> extents_to_sweep_;

 private:
  friend class Recount;  // It locks and waits as the walk does.

  bool walk_step(Call& call);
  bool release_leftovers(Call& call, CachedInode& file, Cursor& cursor);
  void sweep(Call& call, std::uint32_t extent);
  void sweep_whole(Call& call, std::uint32_t extent);

  std::mutex mutex_;  // Held for a step, and taken before all the file system's locks.
  Cursor cursor_;
  const std::unique_ptr<Recount> recount_;
  std::uint64_t reclaimed_bytes_ = 0;
};

}  // namespace pmfuse
