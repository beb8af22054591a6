#include "core/fs/range_locks.h"

#include "base/bits.h"

namespace pmfuse {
namespace {

constexpr std::uint64_t kStripeBytes = 64 << 10;

}  // namespace

template <class Test>
void RangeLocks::await_stripe(int index, std::unique_lock<Lock>& lock, const Test& in_the_way) {
  Stripe& stripe = stripes_[index];
  for (const Guard* other = stripe.first; other != nullptr;) {
    if (!in_the_way(*other)) {
      other = other->next_[index];
      continue;
    }
    stripe.has_waiters = true;
    const std::uint32_t seen = stripe.releases;
    lock.unlock();
    stripe.released.wait_until([&] { return stripe.releases != seen; });
    lock.lock();
    other = stripe.first;
  }
}

RangeLocks::Guard::Guard(RangeLocks& locks, Offset inode, FilePosition offset, std::uint64_t bytes)
    : locks_(locks), inode_(inode), range_{offset, offset + bytes} {
  // Hashed, or threads that move in step through their own parts would share lines all the way.
  for (std::uint64_t stripe = offset / kStripeBytes; stripe <= (offset + bytes - 1) / kStripeBytes;
       ++stripe) {
    const std::uint64_t mixed = (inode + stripe) * 0x9e3779b97f4a7c15ULL;
    held_ |= 1ULL << ((mixed ^ mixed >> 32) * 0x9e3779b97f4a7c15ULL >> 58);
  }
  // In rising order, which is the lock order.
  for_each_bit(held_, [&](int index) {
    Stripe& stripe = locks_.stripes_[index];
    std::unique_lock lock(stripe.lock);
    locks_.await_stripe(index, lock, [&](const Guard& other) {
      return other.inode_ == inode_ && overlap(other.range_, range_);
    });
    next_[index] = std::exchange(stripe.first, this);
    // One grant is enough: a revocation waits for each.
    if (stripe.granted != nullptr && stripe.granted->offset == inode_) granted_ = stripe.granted;
  });
}

RangeLocks::Guard::~Guard() {
  for_each_bit(held_, [&](int index) {
    Stripe& stripe = locks_.stripes_[index];
    const LockGuard lock(stripe.lock);
    Guard** link = &stripe.first;
    while (*link != this) link = &(*link)->next_[index];
    *link = next_[index];
    if (!std::exchange(stripe.has_waiters, false)) return;
    ++stripe.releases;
    stripe.released.notify_all();
  });
}

void RangeLocks::Guard::grant(CachedInode& file) {
  const int index = std::countr_zero(held_);
  Stripe& stripe = locks_.stripes_[index];
  const LockGuard lock(stripe.lock);
  stripe.granted = &file;
  file.granted_stripes.fetch_or(1ULL << index, std::memory_order_relaxed);
}

// All grants go first, so that no new overwrite keeps this waiting. Another file may have taken a
// grant's place while an overwrite still relies on it.
void RangeLocks::revoke_slowly(CachedInode& file) {
  const std::uint64_t granted = file.granted_stripes.exchange(0, std::memory_order_relaxed);
  for_each_bit(granted, [&](int index) {
    const LockGuard lock(stripes_[index].lock);
    if (stripes_[index].granted == &file) stripes_[index].granted = nullptr;
  });
  for_each_bit(granted, [&](int index) {
    std::unique_lock lock(stripes_[index].lock);
    await_stripe(index, lock, [&](const Guard& other) { return other.inode_ == file.offset; });
  });
}

}  // namespace pmfuse
