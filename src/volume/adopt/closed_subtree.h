// Keeps everyone out of the one subtree that is being adopted, while the rest of its coffer serves.
//
// It is closed while the coffer is frozen and nobody holds an inode in it. There are then two ways
// in. A lookup of its top waits until the name leads to the copy. Whoever finds inodes by number,
// or by ".." from an inner coffer, cannot tell which are in it, and so keeps out of the whole
// coffer until the old tree has gone: file handles and scrubs wait, the cleaner moves nothing, and
// no client is let in.
#pragma once

#include <atomic>

#include "base/locks.h"
#include "format/objects.h"

namespace pmfuse {

class ClosedSubtree {
 public:
  // In this order, by the holder of CofferTable::creation_mutex.
  void close(CofferId coffer, Ino top) {
    coffer_ = coffer;
    top_ = top;
  }
  void open_top() {
    ++openings_;
    top_ = 0;
    opened_.notify_all();
  }
  void open() {
    open_top();
    coffer_ = kNone;
    opened_.notify_all();
  }

  bool hides(Ino ino) const { return Ino(top_.load()) == ino; }
  bool is_in(CofferId coffer) const { return coffer_ == coffer; }
  // These two are for a thread that is in no call.
  void await_top(Ino ino) {
    opened_.wait_until([&] { return !hides(ino); });
  }
  void await_coffer(CofferId coffer) {
    opened_.wait_until([&] { return !is_in(coffer); });
  }

  // What a search finds may be of an old tree unless this is the same before the search, and after
  // the finder has asked hides() or is_in().
  std::uint64_t openings() const { return openings_; }

 private:
  static constexpr CofferId kNone = 0;  // That extent has the superblock.

  std::atomic<CofferId> coffer_{kNone};
  std::atomic<std::uint64_t> top_{0};
  std::atomic<std::uint64_t> openings_{0};
  Signal opened_;
};

}  // namespace pmfuse
