// Visiting every inode of a coffer once, while the coffer is in use.
//
// The walk follows the names, which gives it paths. It takes one small step in each call, and
// between steps holds only references: to the inode that it is at, and to the directories above.
// A rename can carry an inode from where the walk has not been to where it has. So in the end the
// walk looks in the maps for inodes that it has missed, since an inode never moves.
#pragma once

#include <bitset>
#include <functional>
#include <unordered_map>

#include "core/fs/call.h"

namespace pmfuse {

class Volume;

// What other threads may see of a walk, or ask of it.
struct WalkProgress {
  std::atomic<std::uint64_t> inodes_done{0};
  std::atomic<std::uint64_t> inodes_total{0};  // An estimate.
  std::atomic<std::uint64_t> bytes_done{0};
  std::atomic<bool> is_stopping{false};
};

// How far the visit of one inode has come.
struct InodeCursor {
  std::uint64_t position = 0;  // A page index, or a name's key.
  std::uint64_t pages_seen = 0;
  std::uint64_t pages_at_start = 0;
};

class InodeWalk {
 public:
  // Does a piece of the work on an inode that is not locked, and returns true after the last.
  using Visit = std::function<bool(Call&, CachedInode&, InodeCursor&)>;
  // The damage has been reported to the coffer. The walk goes on with what it can still reach.
  using OnDamage = std::function<void(const Damage&)>;

  InodeWalk(Volume& volume, CofferId id, WalkProgress& progress)
      : volume_(volume), id_(id), progress_(progress) {}
  ~InodeWalk();
  InodeWalk(const InodeWalk&) = delete;
  InodeWalk& operator=(const InodeWalk&) = delete;

  // EINTR if it is told to stop. EAGAIN if a repair or a remount has opened the coffer afresh; a
  // new walk must then start over. Otherwise the errors are those of CofferTable::enter().
  Result<> run(
      Visit visit, OnDamage on_damage = [](const Damage&) {});

  // For the two callbacks: the inode that they are called for, and its path from the coffer's root.
  // That is not known of an inode that was found in the maps, or of those below it.
  Offset inode() const { return frames_.back().inode; }
  std::optional<std::string> path() const;

 private:
  struct Frame {
    Offset inode;
    std::string name;
    InodeCursor cursor;
    bool is_listing = false;  // The directory has had its visit, and its entries are next.
  };

  Result<Call> enter();
  Result<> finish_frames();
  void step(Call& call);
  bool enter_next_entry(Call& call, CachedInode& directory);
  void push(Pin pinned, std::string_view name);
  void report(Call& call, const Damage& damage);
  bool mark_seen(Offset offset);

  Result<bool> await_exact_maps();
  Result<std::vector<Offset>> missed_in(std::uint32_t extent);
  Result<> push_missed(Offset offset);
  Result<bool> try_push_missed(Offset offset);

  Volume& volume_;
  const CofferId id_;
  WalkProgress& progress_;
  Visit visit_;
  OnDamage on_damage_;
  std::uint64_t serial_ = 0;  // Of the Coffer.
  std::uint64_t start_time_ = 0;
  std::vector<Frame> frames_;  // Each has a reference to its inode.
  std::unordered_map<std::uint32_t, std::bitset<kExtentBytes / kInodeBytes>> seen_;  // By extent.
};

// How many inodes a coffer has; 0 if damage prevents the count.
std::uint64_t count_inodes(Volume& volume, CofferId id);

}  // namespace pmfuse
