// Who is watching a mount with inotify or fanotify, or shares an open file. The kernel does not
// tell a FUSE daemon, but /proc lists each process's descriptors and marks.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdlib>
#include <memory>
#include <unordered_set>

#include "core/fs/types.h"

namespace pmfuse {

class Handover;

struct Watched {
  bool has(Ino ino) const { return may_be_any || inodes.contains(ino); }

  std::unordered_set<Ino> inodes;
  bool may_be_any = false;
};

// The threads that have ever sent the mount a request.
class SeenThreads {
 public:
  SeenThreads();
  void add(pid_t thread) {
    if (!has(thread)) word_of(thread) |= bit_of(thread);
  }
  bool has(pid_t thread) const { return (word_of(thread).load() & bit_of(thread)) != 0; }

  void carry(Handover& handover);

 private:
  static constexpr std::size_t kIdsMax = 1 << 22;  // Linux's PID_MAX_LIMIT.

  std::atomic<std::uint64_t>& word_of(pid_t thread) const {
    return words_.get()[thread % kIdsMax / 64];
  }
  static std::uint64_t bit_of(pid_t thread) { return 1ULL << thread % 64; }

  // From calloc, so that only the words in use take memory.
  std::unique_ptr<std::atomic<std::uint64_t>, decltype(&std::free)> words_;
};

// Looks at every descriptor of every process. One that /proc hides counts as watching everything if
// it has been `seen`, or if `trusts_hidden` is false.
Watched find_watched(dev_t device, const SeenThreads& seen, bool trusts_hidden);
// The same search. True if it finds no descriptor of that thread's file but `fd`.
bool is_only_one(pid_t thread, int fd, Ino ino, const SeenThreads& seen, bool trusts_hidden);

// For the thread behind a request: false only if it is certainly not adding a watch.
bool may_be_adding_watch(pid_t thread);

}  // namespace pmfuse
