// What the handlers note of stores that the engine has not seen in full, for instant.h.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include "core/fs/types.h"

namespace pmfuse {

class Handover;
class Volume;

class StoreLog {
 public:
  explicit StoreLog(Volume& engine) : engine_(engine) {}

  // Lives as long as a request that brings dirty pages, keeps the kernel from sending them, or
  // grants a direct mapping. `thread` is its caller, or 0.
  class Disturbance {
   public:
    Disturbance(StoreLog& log, Ino ino, pid_t thread);
    ~Disturbance();
    Disturbance(const Disturbance&) = delete;
    Disturbance& operator=(const Disturbance&) = delete;

   private:
    StoreLog& log_;
    const CofferId coffer_;
  };
  struct Disturbances {
    std::uint64_t begun = 0;
    std::uint64_t ended = 0;
    pid_t last_thread = 0;
  };
  Disturbances disturbances(CofferId coffer);

  // The kernel cuts a write(2) into several WRITEs, and does not say which is the last. These two
  // go around each of them, and the first waits while the coffer's writes are held.
  void begin_write(Ino ino, std::uint64_t handle, pid_t thread, FileRange range);
  void end_write(std::uint64_t handle, FileRange range);
  void note_release(std::uint64_t handle);
  // The threads whose last WRITE to a file of the coffer may not have been the last of its call.
  std::vector<pid_t> unfinished_writers(CofferId coffer);

  // With no coffer, lets them go on.
  void hold_writes(std::optional<CofferId> coffer);

  void carry(Handover& handover);

 private:
  struct Writer {
    CofferId coffer;
    pid_t thread;
    std::uint64_t tick;  // When it wrote, in clock ticks since boot.
  };

  Volume& engine_;
  std::atomic<bool> has_writers_{false};
  std::atomic<bool> holds_writes_{false};
  std::mutex mutex_;  // Guards the rest. A leaf.
  std::unordered_map<CofferId, Disturbances> disturbances_;
  std::unordered_map<std::uint64_t, Writer> writers_;  // By handle.
  std::optional<CofferId> held_coffer_;
  std::condition_variable held_coffer_changed_;
};

}  // namespace pmfuse
