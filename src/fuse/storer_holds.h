// Keeps programs from storing to pages that the kernel caches for a moment, and that have no space.
//
// The kernel has no way to cache a page for read(2) alone. Once a page is up to date, any shared
// mapping can take a store to it with no request. So the programs that could do that are paused
// (snapshots/paused_programs.h) from before the READ's reply until the page has been dropped again.
// A store that was on its way then faults afresh, and sends a READ of its own. If one of them
// cannot be paused, the page must not be cached at all.
//
// A thread can have only one tracer, so holds take turns.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>

#include "core/fs/types.h"
#include "fuse/snapshots/paused_programs.h"

namespace pmfuse {

class Request;

class StorerHolds {
 public:
  class Hold {
   public:
    // Pauses every process that could map the file for writing, or has done so.
    Hold(StorerHolds& all, Request request, Ino ino, FileRange range);
    ~Hold();
    Hold(const Hold&) = delete;
    Hold& operator=(const Hold&) = delete;

    // Empty if all are paused. Otherwise it says who is not, for the log.
    const std::string& failure() const { return failure_; }
    // All that is cached in this turn, which may be more than was asked for.
    FileRange range() const { return range_; }
    // For a thread that loads from the range and has no writable mapping of it. To get one it
    // needs a system call, and there it is paused again.
    void let_load(pid_t thread);

   private:
    bool is_in_turn() const { return all_.turn_ && turn_ == all_.turn_number_; }

    StorerHolds& all_;
    std::uint64_t turn_ = 0;
    FileRange range_;
    std::string failure_;
  };

  // For an open, once its process counts as a user of the file. A hold that began earlier has not
  // paused that process, so this waits for its end.
  void wait_for_hold_of(Ino ino);

 private:
  using Clock = std::chrono::steady_clock;

  struct Turn {
    Turn(Ino file, FileRange pages) : ino(file), range(pages) {}

    const Ino ino;
    const FileRange range;
    PausedPrograms programs;
    unsigned holds = 0;
    const Clock::time_point began = Clock::now();
    Clock::time_point deadline;
  };
  struct Failure {
    Ino ino = 0;
    std::string who;
    Clock::time_point until;
  };

  void end_turn_in_time();

  std::mutex mutex_;  // Guards the rest.
  std::condition_variable changed_;
  std::optional<Turn> turn_;
  Failure failed_;
  std::uint64_t turn_number_ = 1;  // Rises as a turn ends.
  std::atomic<Ino> held_ino_{0};   // Spares other opens the mutex.
};

}  // namespace pmfuse
