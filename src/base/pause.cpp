#include "base/pause.h"

#include <atomic>
#include <thread>

namespace pmfuse {
namespace {

// Each side stores to its own of these and then loads the other, so at least one sees the other.
std::atomic<unsigned> active_pieces{0};
std::atomic<bool> is_pausing{false};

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

bool try_pause(std::chrono::microseconds patience) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  for (is_pausing = true; active_pieces != 0;
       std::this_thread::sleep_for(std::chrono::microseconds(20))) {
    if (std::chrono::steady_clock::now() < deadline) continue;
    end_pause();
    return false;
  }
  return true;
}

void end_pause() {
  is_pausing = false;
  is_pausing.notify_all();
}

}  // namespace pmfuse
