// Range locks, which let threads overwrite separate parts of one file and share no cache line.
//
// Files are cut into stripes, which hash to a small table. Each place in the table lists the ranges
// that are held in its stripes, so a thread waits only for a range that overlaps its own.
//
// A place can also hold a grant: a file whose cached inode will not change or go while a range of
// it is listed there. An overwrite that finds its file granted needs neither the inode's lock nor a
// pin. Whoever is about to change or evict the cached inode first revokes its grants, and waits for
// those overwrites.
#pragma once

#include <mutex>

#include "core/fs/cached_inode.h"
#include "core/fs/types.h"

namespace pmfuse {

class RangeLocks {
  static constexpr int kStripeCount = 64;

 public:
  // Locks `bytes`, at least one, from `offset` in the file.
  class Guard {
   public:
    Guard(RangeLocks& locks, Offset inode, FilePosition offset, std::uint64_t bytes);
    ~Guard();
    Guard(const Guard&) = delete;
    Guard& operator=(const Guard&) = delete;

    // The file's cached inode if it was granted, or else null.
    const CachedInode* granted() const { return granted_; }
    // The caller holds the file's read lock.
    void grant(CachedInode& file);

   private:
    friend class RangeLocks;

    RangeLocks& locks_;
    const Offset inode_;
    const FileRange range_;
    const CachedInode* granted_ = nullptr;
    std::uint64_t held_ = 0;                 // A bit for each stripe.
    std::array<Guard*, kStripeCount> next_;  // In each of those stripes' lists.
  };

  // The caller holds the file's write lock, or knows that nobody has a reference to it.
  void revoke(CachedInode& file) {
    if (file.granted_stripes.load(std::memory_order_relaxed) != 0) revoke_slowly(file);
  }

 private:
  struct alignas(kLineBytes) Stripe {
    Lock lock;  // Guards the rest, and is never held for long.
    const CachedInode* granted = nullptr;
    Guard* first = nullptr;
    bool has_waiters = false;
    std::atomic<std::uint32_t> releases{0};  // Those that someone waited for.
    Signal released;
  };

  // Waits until no held range in the stripe is `in_the_way`. Its lock is held before and after.
  template <class Test>
  void await_stripe(int index, std::unique_lock<Lock>& lock, const Test& in_the_way);
  void revoke_slowly(CachedInode& file);

  std::array<Stripe, kStripeCount> stripes_;
};

}  // namespace pmfuse
