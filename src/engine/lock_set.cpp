#include "engine/lock_set.h"

namespace pmfuse {

Node& LockSet::add(Pin pin) {
  Node& node = *pin;
  if (std::ranges::find(held_, &node.lock, &Held::lock) == held_.end()) {
    pins_.push_back(std::move(pin));
    add(node.offset, node.lock);
  }
  return node;
}

void LockSet::add(Offset order, Lock& lock) {
  if (std::ranges::find(held_, &lock, &Held::lock) != held_.end()) return;
  if (std::ranges::all_of(held_, [&](const Held& held) { return held.order < order; })) {
    lock.lock();
  } else if (!lock.try_lock()) {
    unlock_all();
    held_.push_back({order, &lock});
    std::ranges::sort(held_, {}, &Held::order);
    for (const Held& held : held_) held.lock->lock();
    was_interrupted_ = true;
    return;
  }
  held_.push_back({order, &lock});
}

void LockSet::unlock_all() {
  for (const Held& held : held_) held.lock->unlock();
}

}  // namespace pmfuse
