// A coffer's error state. After damage the coffer takes no more changes, since one built on a bad
// pointer or a bad map could spread the harm. What was accepted before is still persisted.
#pragma once

#include <atomic>

#include "format/pool.h"

namespace pmfuse {

class Health {
 public:
  // In a direct coffer, `shared` is the state of all its processes.
  Health(const Pool& pool, bool read_only, std::atomic<bool>* shared)
      : medium_(pool.medium()),
        coffer_(pool.coffer()),
        is_root_(pool.coffer() == pool.root_coffer()),
        read_only_(read_only),
        stopped_(shared != nullptr ? *shared : own_stopped_) {}

  bool is_stopped() const {
    return stopped_.load(std::memory_order_relaxed) || medium_.has_failed();
  }
  bool is_writable() const { return !read_only_ && !is_stopped(); }
  // Logs the damage and stops the coffer. The first time, marks it for fsck.
  void report(const Damage& damage);

 private:
  Medium& medium_;
  const CofferId coffer_;
  const bool is_root_;
  const bool read_only_;
  std::atomic<bool> own_stopped_{false};
  std::atomic<bool>& stopped_;
  std::atomic<Offset> last_logged_{~Offset{0}};
};

// What is thrown or reported when a fence fails.
inline constexpr Damage kMediumFailed{0, "the medium has failed"};

}  // namespace pmfuse
