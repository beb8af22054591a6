#include "engine/lock_set.h"

namespace pmfuse {

Node& LockSet::add(Pin pin) {
  Node& node = *pin;
  if (std::ranges::find(held_, &node) == held_.end()) {
    pins_.push_back(std::move(pin));
    lock(node);
  }
  return node;
}

void LockSet::lock(Node& node) {
  if (std::ranges::find(held_, &node) != held_.end()) return;
  if (std::ranges::all_of(held_, [&](const Node* held) { return held->offset < node.offset; })) {
    node.lock();
  } else if (!node.try_lock()) {
    auto wanted = held_;
    wanted.push_back(&node);
    std::ranges::sort(wanted, {}, &Node::offset);
    unlock_all();
    was_interrupted_ = true;
    for (Node* const next : wanted) {
      next->lock();
      held_.push_back(next);
    }
    return;
  }
  held_.push_back(&node);
}

void LockSet::unlock_all() {
  for (Node* const held : held_) held->unlock();
  held_.clear();
}

}  // namespace pmfuse
