// Range locks, which let threads overwrite separate parts of one file and share no cache line.
//
// Files are cut into stripes, which hash to a small table of locks. A lock can also hold a grant:
// a file whose node will not change or go while that lock is held. An overwrite that finds its file
// granted needs neither the inode's lock nor a pin. Whoever is about to change or evict the node
// first revokes its grants, and so waits for those overwrites.
#pragma once

#include "engine/node.h"

namespace pmfuse {

class RangeLocks {
 public:
  // Locks `bytes`, at least one, from `offset` in the file. Distant ranges collide now and then,
  // which costs only a wait.
  class Guard {
   public:
    Guard(RangeLocks& locks, Offset inode, std::uint64_t offset, std::uint64_t bytes);
    ~Guard();
    Guard(const Guard&) = delete;
    Guard& operator=(const Guard&) = delete;

    // The file's node if it is granted, or else null.
    const Node* granted() const;
    // The caller holds the file's lock, shared.
    void grant(Node& file);

   private:
    RangeLocks& locks_;
    const Offset inode_;
    std::uint64_t held_ = 0;  // A bit for each stripe.
  };

  // The caller holds the node's lock exclusively, or knows that nobody has a reference to it.
  void revoke(Node& node) {
    if (node.granted_stripes.load(std::memory_order_relaxed) != 0) revoke_slowly(node);
  }

 private:
  struct alignas(kLineBytes) Stripe {
    Lock lock;
    const Node* granted = nullptr;
  };

  void revoke_slowly(Node& node);

  std::array<Stripe, 64> stripes_;
};

}  // namespace pmfuse
