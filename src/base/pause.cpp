#include "base/pause.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

namespace pmfuse {
namespace {

// If no other piece has come to linger for this long, something else is in the way of the pause.
constexpr std::chrono::milliseconds kLingerInVainMax{250};
constexpr std::chrono::seconds kLingerMax{2};

// Each side stores to its own of these and then loads the other, so at least one sees the other.
std::atomic<unsigned> active_pieces{0};
std::atomic<bool> is_pausing{false};

std::atomic<unsigned> lingering_pieces{0};  // They are active too.
std::mutex linger_mutex;                    // Held to change the next two.
std::atomic<bool> should_linger{false};
std::chrono::steady_clock::time_point last_arrival;
std::condition_variable linger_changed;

void set_lingering(bool is_wanted) {
  const std::scoped_lock lock(linger_mutex);
  if (should_linger.exchange(is_wanted) != is_wanted) linger_changed.notify_all();
}

void let_work_start() {
  is_pausing = false;
  is_pausing.notify_all();
}

}  // namespace

ActiveWork::ActiveWork() {
  for (++active_pieces; is_pausing; ++active_pieces) {
    --active_pieces;
    is_pausing.wait(true);
  }
}

ActiveWork::ActiveWork(Continuing /*tag*/) { ++active_pieces; }

ActiveWork::~ActiveWork() {
  if (is_counted_) --active_pieces;
}

void linger_for_pause() {
  if (!should_linger) return;
  std::unique_lock lock(linger_mutex);
  const auto start = last_arrival = std::chrono::steady_clock::now();
  const auto end = [&] { return std::min(start + kLingerMax, last_arrival + kLingerInVainMax); };
  ++lingering_pieces;
  while (should_linger && std::chrono::steady_clock::now() < end())
    linger_changed.wait_until(lock, end());
  --lingering_pieces;
}

bool try_pause(std::chrono::microseconds patience) {
  // Time for the pieces that have lingered to answer, even on a busy machine.
  constexpr std::chrono::milliseconds kAnswerTime{100};
  auto deadline = std::chrono::steady_clock::now() + patience;
  for (is_pausing = true; active_pieces != 0;
       std::this_thread::sleep_for(std::chrono::microseconds(20))) {
    const auto now = std::chrono::steady_clock::now();
    if (should_linger && lingering_pieces != 0 && active_pieces == lingering_pieces) {
      set_lingering(false);
      deadline = now + kAnswerTime;
    } else if (now >= deadline) {
      set_lingering(true);
      let_work_start();
      return false;
    }
  }
  return true;
}

void end_pause() {
  set_lingering(false);
  let_work_start();
}

}  // namespace pmfuse
