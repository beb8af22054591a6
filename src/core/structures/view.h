// The two views. They share every object on the medium, and differ only in which word of a link
// they follow, so one piece of code reads a structure in either.
#pragma once

#include <absl/container/inlined_vector.h>

#include "format/pool.h"

namespace pmfuse {

// Consecutive links, and the run of pointers that they are to hold.
struct LinkChange {
  Offset link;
  Pointer first;
  std::uint64_t count;
};
using LinkChanges = absl::InlinedVector<LinkChange, 2>;

class View {
 public:
  // The latest view of that epoch; with kNoEpoch, the durable view.
  View(const Pool& pool, Epoch epoch) : pool_(pool), epoch_(epoch) {}

  const Pool& pool() const { return pool_; }
  Epoch epoch() const { return epoch_; }

  // `link` must lie in an object that has been checked. The pointer that comes back is unchecked.
  Pointer get(Offset link) const {
    if (unpublished_ != nullptr) {
      for (auto change = unpublished_->rbegin(); change != unpublished_->rend(); ++change) {
        const std::uint64_t index = (link - change->link) / sizeof(PmLink);
        if (index < change->count) return change->first.in_run(index);
      }
    }
    const std::uint64_t latest = pool_.medium().load(latest_word_at(link));
    if (epoch_of(latest) == epoch_ && epoch_ != kNoEpoch) return Pointer(latest & kValueMask);
    return Pointer(pool_.unseal(link));
  }

  // `link` is any link of the node. The search starts in its line, which the caller has likely just
  // read.
  bool is_empty_node(Offset link) const {
    const Offset node = link / sizeof(PmTreeNode) * sizeof(PmTreeNode);
    const std::uint64_t first = (link - node) / kLineBytes * (kLineBytes / sizeof(PmLink));
    for (std::uint64_t step = 0; step < PmTreeNode::kSlots; ++step) {
      const std::uint64_t slot = (first + step) % PmTreeNode::kSlots;
      if (get(slot_link_of(node, slot))) return false;
    }
    return true;
  }

 protected:
  // A Draft sees its own changes on top.
  View(const View& base, const LinkChanges& unpublished)
      : pool_(base.pool_), epoch_(base.epoch_), unpublished_(&unpublished) {}

 private:
  const Pool& pool_;
  const Epoch epoch_;
  const LinkChanges* const unpublished_ = nullptr;
};

}  // namespace pmfuse
