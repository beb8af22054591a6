// Keeps a copy or a snapshot from sharing a page that the kernel has cached for a writable file.
// Such a page could take a store at any moment, and would have no space for it (writable_files.h).
//
// So sharing happens within a window. When that opens, the kernel drops the pages. Those that get
// into the cache again before they are shared are noted, and are copied instead. Later ones are
// read as shared pages, and get their space then (copy_space.h).
//
// A direct client needs no window, since it leaves a writable file to the daemon.
#pragma once

#include <atomic>
#include <condition_variable>
#include <list>
#include <mutex>
#include <unordered_map>

#include "fuse/writable_files.h"

namespace pmfuse {

class SharingWindows {
 public:
  SharingWindows(Volume& engine, WritableFiles& files) : engine_(engine), files_(files) {}

  // Opening one waits for pages, so it is not for a request that has any locked.
  class Window {
   public:
    // For a range of one file, or with `file` 0 for all the files of the coffer.
    Window(SharingWindows& all, Session& session, CofferId coffer, Ino file = 0,
           FileRange range = kWholeFile);
    ~Window();
    Window(const Window&) = delete;
    Window& operator=(const Window&) = delete;

    // What must not be shared. That holds for as long as no READ of the file is served.
    RangeSet cached_parts(Ino ino) const;

   private:
    friend class SharingWindows;

    SharingWindows& all_;
    const CofferId coffer_;
    const Ino file_;
    // Guarded by the mutex.
    std::unordered_map<Ino, RangeSet> cached_;
    bool holds_requests_ = false;
  };

  // Comes before the engine hears of a READ or a WRITE that leaves the range in the cache.
  void note_cached(Ino ino, FileRange range);
  // For a file that is becoming writable, and has been locked since clients could see that. If it
  // may share pages, what is cached of it must be dropped.
  bool may_share(Ino ino);

  // Engine::copy_range(), within a window.
  Result<std::size_t> copy_range(Session& session, Ino from, std::uint64_t from_offset, Ino to,
                                 std::uint64_t to_offset, std::size_t bytes);

 private:
  bool covers(const Window& window, Ino ino) const;
  Result<std::size_t> copy_step(Window& window, FileRange range, Ino to, std::uint64_t to_offset);

  Volume& engine_;
  WritableFiles& files_;
  std::atomic<bool> has_windows_{false};
  std::mutex mutex_;  // Guards the rest. A leaf.
  std::condition_variable requests_may_go_on_;
  std::list<Window*> windows_;
  std::uint64_t opened_ = 0;
  // Files that shared nothing, each with how many windows and clients' shares there had been. While
  // that count stands, an open is spared a search of the file.
  std::unordered_map<Ino, std::uint64_t> unshared_;
};

}  // namespace pmfuse
