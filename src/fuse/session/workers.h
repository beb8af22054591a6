// The threads that take requests from /dev/fuse.
//
// Most requests take less time than waking a thread does. So at most one idle worker listens to
// the device, polling briefly before it sleeps, and serves what it finds itself. The others are
// parked where the kernel cannot wake them, and are recruited in two cases: requests are queueing
// up from several callers, or the watchdog sees that every worker awake is stuck in a slow one.
// An idle mount has no thread running and no timer set.
//
// Callers that wait in one coffer must not use up the workers that the others need. So while every
// worker is stuck and requests are waiting, the watchdog hires spares, which stay on afterwards.
#pragma once

#include <fuse_lowlevel.h>

#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include <absl/functional/function_ref.h>

#include "base/descriptor.h"
#include "base/locks.h"
#include "fuse/session/protocol.h"

namespace pmfuse {

inline constexpr unsigned kWriteBytesMax = 1 << 20;

using RequestCounts = std::map<std::string_view, std::uint64_t>;

class Workers {
 public:
  // Either may be empty.
  struct Hooks {
    // Requests have stopped coming for a moment, and all but the slow ones are answered.
    // A hook that is about to wait calls its argument first, so that another worker listens.
    std::function<void(absl::FunctionRef<void()>)> on_pause;
    // Serves SYNCFS, which libfuse does not know, and returns an errno or 0.
    std::function<int()> on_syncfs;
  };

  // With 0 `threads`, has as many as suit the machine.
  Workers(unsigned threads, std::chrono::microseconds busy_poll, Hooks hooks);

  void start(fuse_session* session);
  // Lets each worker end the request that it has. Must follow start().
  void finish();

  // Becomes readable once the kernel has ended the connection.
  int ended_fd() const { return ended_.get(); }
  bool has_ended() const;
  unsigned size() const { return regulars_; }
  unsigned spares() const { return hired_ - regulars_; }
  RequestCounts request_counts() const;
  // For a handler: waits until every request that was queued before its own has been served.
  void wait_for_earlier_requests();
  // For a handler: gives the others a moment to serve the FORGETs, which later requests overtake.
  // It does not wait for requests of other kinds, which may be stuck in another coffer.
  void wait_for_forgets();
  // Waits until the WRITEs of those inodes' dirty pages that the kernel has queued are served.
  using InodeFilter = absl::FunctionRef<bool(fuse_ino_t)>;
  void wait_for_writeback(InodeFilter is_wanted);
  // Has another worker listen, rather than leave that to the watchdog.
  void expect_to_block();

  // A request that may have waited for later ones, or for a disk, lingers before its reply while a
  // pause is being sought (base/pause.h). expect_to_block() includes the first of these.
  static void note_wait();
  static void before_reply();

 private:
  struct alignas(64) Worker {
    // Odd from just before it reads the device until it has served what it read.
    std::atomic<std::uint64_t> phase{0};
    std::atomic<std::uint32_t> opcode{0};          // Of what it is serving, or 0.
    std::atomic<fuse_ino_t> writeback_ino{0};      // Set before `opcode`; 0 for other requests.
    std::atomic<std::uint64_t> given_up_phase{0};  // One that a waiter has timed out on.
    std::uint64_t watched_phase = 0;               // The watchdog's.
    bool is_listener = false;                      // Its own thread's.
    std::array<std::atomic<std::uint64_t>, kOpcodeCount> served{};
    std::thread thread;
  };
  struct Inbox;

  std::span<const std::unique_ptr<Worker>> all() const { return {workers_.data(), hired_}; }
  void hire(unsigned count);
  void work(Worker& worker, Inbox& inbox);
  bool try_receive(Worker& worker, Inbox& inbox);
  bool listen(Worker& worker, Inbox& inbox);
  bool poll_briefly(Worker& worker, Inbox& inbox);
  void note_pause(Worker& worker);
  void serve(Worker& worker, Inbox& inbox);
  bool has_new_caller(const fuse_in_header& request) const;
  void park();
  bool recruit();
  void watch();
  unsigned count_stuck();
  bool has_queue() const;
  void stop();

  fuse_session* session_ = nullptr;
  int device_ = -1;
  const unsigned cpus_;
  const unsigned regulars_;
  const std::chrono::microseconds busy_poll_;
  const Hooks hooks_;
  const Descriptor ended_;
  std::atomic<bool> stopping_{false};

  std::atomic<bool> has_listener_{false};
  std::atomic<bool> is_paused_{false};  // The listener has seen a pause, and no request since.
  unsigned failed_polls_ = 0;           // Belongs to the listener.
  std::atomic<unsigned> polls_to_skip_{0};
  std::atomic<std::uint32_t> last_caller_{0};
  std::atomic<std::uint64_t> received_{0};
  std::atomic<std::uint64_t> writebacks_{0};  // Of those.
  Signal activity_;                           // Wakes the watchdog.

  std::mutex parking_mutex_;
  std::condition_variable parking_;
  unsigned recruits_ = 0;  // Parked workers that have been told to wake.
  std::atomic<unsigned> awake_{0};
  std::atomic<unsigned> stuck_{0};  // Of those, in one request for the whole of the last tick.

  // Never resized, so that it can be read while the watchdog fills it.
  std::vector<std::unique_ptr<Worker>> workers_;
  std::atomic<unsigned> hired_{0};
  std::thread watchdog_;
};

}  // namespace pmfuse
