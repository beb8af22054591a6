// How allocators wake the cleaner, so that it needs no timer while there is nothing to clean.
// The alarm rings once, and then not until it is set again. Its lock is the last in the lock order.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>

namespace pmfuse {

class SlackAlarm {
 public:
  // `listener` must not call an allocator. Once this returns, the former one is not running.
  void listen(std::function<void()> listener) {
    const std::scoped_lock lock(mutex_);
    listener_ = std::move(listener);
    if (listener_ && !is_set_) listener_();  // It rang while nobody listened.
  }
  void set() { is_set_ = true; }
  bool is_set() const { return is_set_.load(std::memory_order_relaxed); }

  // Some coffer may have extents to give back.
  void ring() {
    if (!is_set_.exchange(false)) return;
    const std::scoped_lock lock(mutex_);
    if (listener_) listener_();
  }

 private:
  std::atomic<bool> is_set_{true};
  std::mutex mutex_;
  std::function<void()> listener_;
};

}  // namespace pmfuse
