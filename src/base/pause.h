// Brings a process to rest, with no piece of work half done, so that its state can be handed over
// (handover.h). No thread has to end: each waits at the start of its next piece.
//
// One piece may be waiting for another that has yet to start. So a pause is only ever tried, and if
// the work in hand does not end soon, everything goes on. Many callers could make sure that there
// is always such a piece. So after a failed try each of those pieces lingers just before its
// answer, and its caller starts no other.
#pragma once

#include <chrono>
#include <utility>

namespace pmfuse {

// A piece of work. There is no pause while one of these lives.
class ActiveWork {
 public:
  // Waits while there is a pause, or one is being tried. The thread must hold no lock.
  ActiveWork();
  // For work that an active piece passes to another thread. It does not wait.
  struct Continuing {};
  explicit ActiveWork(Continuing /*tag*/);
  ActiveWork(ActiveWork&& other) noexcept : is_counted_(std::exchange(other.is_counted_, false)) {}
  ActiveWork& operator=(ActiveWork&&) = delete;
  ~ActiveWork();

 private:
  bool is_counted_ = true;
};

// For a piece that has had to wait, and is about to answer. After a failed try, this waits until
// only such pieces are left, or until that seems hopeless.
void linger_for_pause();

// These two are for one thread only.
// If it returns true, no work is active or starts until end_pause().
[[nodiscard]] bool try_pause(std::chrono::microseconds patience);
// Must also follow the last of some failed tries.
void end_pause();

}  // namespace pmfuse
