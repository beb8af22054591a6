// Which files have the shared pages of each extent. A page's map word has room for an owner or for
// a count, so the cleaner must search for these.
//
// The search reads every inode that the maps show, which no rename can hide from. It is made when a
// victim first has a shared page, and its result is kept: each later clone adds to it. Links that
// go are not taken out, so these are only hints. When many may be stale, all are forgotten.
#pragma once

#include <map>

#include "core/fs/call.h"

namespace pmfuse {

// Consecutive pages of one extent, which a file has or had from `index` on.
struct SharedRun {
  Offset inode;
  std::uint64_t index;
  Offset first_page;
  std::uint64_t count;

  auto operator<=>(const SharedRun&) const = default;
};

// Whether any of the pages, or of the extent's, has a count in its map word. Throws Damage.
bool has_shared_pages(const Pool& pool, const Allocation& pages);
bool has_shared_pages(const Pool& pool, std::uint32_t extent);

class Sharers {
 public:
  // Any thread may call these two.
  // See Host::note_sharing().
  void note(const SharedRun& run);
  // For whoever has shared pages without a note.
  void forget();

  // The rest need the cleaner's lock, and throw Damage.
  // True from the start of a search until its result is forgotten.
  bool is_known() const { return is_known_; }
  void begin_search(Call& call);
  // Does a bounded piece of the search, or returns false if there is none left. It passes over
  // files that are busy.
  bool search(Call& call);
  // Goes back to those. False if some are still busy.
  bool read_busy_files(Call& call);
  // In file order.
  std::vector<SharedRun> runs_in(std::uint32_t extent);
  void forget_extents(std::span<const std::uint32_t> extents);

 private:
  struct Cursor {
    Offset inode;
    std::uint64_t index = 0;
    std::uint64_t pages = 0;  // How many it has met.
  };

  void list_inodes(Call& call, std::uint32_t extent);
  void read_piece(Call& call, Cursor cursor);
  void clear() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);

  std::vector<std::uint32_t> extents_;  // Those whose inodes the search has yet to list.
  std::vector<Cursor> to_read_;
  std::vector<Cursor> busy_;

  std::atomic<bool> is_known_{false};
  Lock lock_;  // The last in the lock order.
  std::map<std::uint32_t, std::vector<SharedRun>> runs_ ABSL_GUARDED_BY(lock_);
  // How many more runs may be noted. Each inode and run that the search meets allows one, so the
  // next search costs no more than the clones that have made it necessary.
  std::uint64_t room_ ABSL_GUARDED_BY(lock_) = 0;
};

}  // namespace pmfuse
