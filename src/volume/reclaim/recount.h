// The last part of reclaim: making the counts of shared pages (core/fs/clone.h) exact, while files
// are cloned, written and deleted.
//
// A crash can leave a count too high, and from then on the excess stays the same, whatever links
// come and go. So it is enough to see each page at rest once. Every page with a count starts as a
// suspect, and a pass does this:
//
//   watch     Clears the suspects' "changed" bits (core/alloc/mark_bitmap.h).
//   count     Counts the links to them, in the sharers: the files in which the walk met such a
//   page,
//             and both files of every clone since.
//   settle    Waits until each link that went before the watch has been taken off its count.
//   compare   A page that has not changed loses its excess. The others wait for the next pass.
//
// A later pass reads only the files that still matter, so it is quicker and sees fewer changes.
#pragma once

#include <bitset>
#include <map>
#include <set>

#include "core/fs/transaction.h"

namespace pmfuse {

class Reclaim;

class Recount {
 public:
  Recount(Reclaim& reclaim, FileSystem& fs) : reclaim_(reclaim), fs_(fs) {}

  // Any thread may call these four.
  // The inode may have links to pages with a count, or is being destroyed and may have had some.
  void note_sharer(Offset inode);
  // See Host::note_sharing().
  void note_sharing(Offset inode, const Allocation& pages);
  // For links that nothing reaches any more, and that the walk may yet take for alive.
  void give_up() { has_given_up_ = true; }
  // True after that, or if some pages were never at rest. The coffer then needs reclaim at its next
  // mount.
  bool has_given_up() const { return has_given_up_; }

  // The rest need reclaim's mutex.
  void add_suspect(Offset page);
  // After the sweep. Does a bounded piece of the work, or returns false if there is none left.
  // Throws Damage.
  bool step(Call& call, std::uint64_t& freed_bytes);
  // For the next round of marking.
  void reset();

 private:
  enum class Phase { kWatch, kCount, kSettle, kCompare };
  // Those of one extent.
  struct Suspects {
    std::bitset<kPagesPerExtent> pages;
    std::array<std::uint16_t, kPagesPerExtent> links{};  // Counted in this pass, up to the limit.
  };

  void watch();
  void count(Call& call);
  bool count_in(const CachedInode& file);
  void settle();
  std::uint64_t compare(Call& call);
  void end_pass();

  Reclaim& reclaim_;
  FileSystem& fs_;
  std::atomic<bool> has_given_up_{false};
  Lock lock_;                                        // The last in the lock order.
  std::set<Offset> sharers_ ABSL_GUARDED_BY(lock_);  // For the next pass.

  std::map<std::uint32_t, Suspects> suspects_;
  int passes_ = 0;
  Phase phase_ = Phase::kWatch;
  std::uint32_t next_extent_ = 0;  // To watch or to compare.
  std::set<Offset> to_count_;      // The sharers that this pass has yet to read.
  std::uint64_t next_index_ = 0;   // In the first of those.
};

}  // namespace pmfuse
