// How a client learns, with one load, that the daemon has gone. A daemon thread holds a robust
// mutex in a shared page. It lets go at an unmount, and if it dies the kernel does so for it.
//
// A restart ends that thread too. So the page also says when one is under way. Clients then start
// no call, and look at their socket to learn whether the daemon lives.
#pragma once

#include <linux/futex.h>
#include <pthread.h>

#include <atomic>
#include <memory>

#include "base/descriptor.h"
#include "base/result.h"

namespace pmfuse {

class DaemonLiveness {
 public:
  static Result<DaemonLiveness> create();
  // For the next daemon, in the middle of a restart.
  static Result<DaemonLiveness> inherit(Descriptor file);
  // For a client, which can only read it.
  static Result<DaemonLiveness> watch(const Descriptor& file);

  int file() const { return file_.get(); }
  // Works with std::scoped_lock.
  void lock() { pthread_mutex_lock(&page_->mutex); }
  void unlock() { pthread_mutex_unlock(&page_->mutex); }

  // The kernel's protocol for robust futexes keeps the owner's thread id in the mutex's first word.
  bool is_locked() const {
    const auto* const word = reinterpret_cast<const std::uint32_t*>(&page_->mutex);
    return (__atomic_load_n(word, __ATOMIC_SEQ_CST) & FUTEX_TID_MASK) != 0;
  }

  // It is odd during a restart. It turns even only while the mutex is locked.
  std::uint32_t restart_count() const { return page_->restart_count; }
  bool is_restarting() const { return restart_count() % 2 == 1; }
  void set_restarting(bool is_wanted) {
    page_->restart_count += is_restarting() != is_wanted ? 1 : 0;
  }

 private:
  struct Page {
    pthread_mutex_t mutex;
    std::atomic<std::uint32_t> restart_count;
  };
  struct Unmap {
    void operator()(Page* page) const;
  };

  static Result<DaemonLiveness> map(const Descriptor& file, int protection);

  Descriptor file_;
  std::unique_ptr<Page, Unmap> page_;
};

}  // namespace pmfuse
