// Damage can make nodes share their children, and a naive visit would then take exponential time.
// With kSkip, the visitor remembers the nodes that it has seen. With kThrow it seldom needs to:
// every node must lead to an entry or a page, and no entry can be met twice because keys must rise.
// It starts to remember once a file has shown more pages than the pool has, which a sound one does
// only if it has been cloned into itself.
#include "core/structures/visitor.h"

namespace pmfuse {

static_assert(kTreeHeightMax <= kIndexDepthMax, "slots_ must hold a path in either structure");

bool TreeVisitor::visit_index(Offset root_link, std::uint64_t from_key) {
  root_link_ = root_link;
  from_ = from_key;
  key_min_ = 0;
  bytes_left_ = view_.pool().size_bytes();
  seen_nodes_.clear();
  return from_key >> kKeyBits != 0 || visit_index_link(root_link, {});
}

bool TreeVisitor::visit_file_tree(Offset root_link, std::uint64_t from_page) {
  from_ = from_page;
  bytes_left_ = view_.pool().size_bytes();
  seen_nodes_.clear();
  return visit_tree_link(root_link, {}, 0);
}

bool TreeVisitor::is_repeated(Offset node) {
  return (!is_strict_ || bytes_left_ == 0) && !seen_nodes_.insert(node).second;
}

template <class VisitLink>
bool TreeVisitor::visit_node(Offset node, const TreePosition& at, std::uint64_t count,
                             VisitLink visit_link) {
  if (is_strict_ && view_.is_empty_node(node)) throw Damage{node, "empty node"};
  if (!on_node(at, node, count)) return false;
  const std::uint64_t per_slot = count / PmTreeNode::kSlots;
  const std::uint64_t first_slot = from_ > at.first ? (from_ - at.first) / per_slot : 0;
  for (std::uint64_t slot = first_slot; slot < PmTreeNode::kSlots; ++slot) {
    slots_[at.slots.size()] = static_cast<std::uint8_t>(slot);
    const TreePosition below{{slots_.data(), at.slots.size() + 1}, at.first + slot * per_slot};
    if (!visit_link(slot_link_of(node, slot), below)) return false;
  }
  return true;
}

bool TreeVisitor::visit_index_link(Offset link, const TreePosition& at) {
  try {
    const Pointer pointer = view_.get(link);
    const std::uint64_t key_count = 1ULL << (kKeyBits - at.slots.size() * PmTreeNode::kBits);
    if (pointer.tag() != kIndexNodeTag) return visit_chain(pointer, at, key_count);
    const Offset node = view_.pool().checked(pointer.offset(), sizeof(PmTreeNode));
    if (at.slots.size() == kIndexDepthMax || is_repeated(node)) throw Damage{link, "a loop"};
    return visit_node(node, at, key_count, [this](Offset slot_link, const TreePosition& below) {
      return visit_index_link(slot_link, below);
    });
  } catch (const Damage& damage) {
    if (is_strict_) throw;
    return on_damage(at, damage);
  }
}

bool TreeVisitor::visit_chain(Pointer entry, const TreePosition& at, std::uint64_t key_count) {
  // A pointer to an entry has no tag. bits() keeps a wrong tag, so that entry() refuses it.
  for (; entry; entry = view_.get(next_link_of(entry.bits()))) {
    const EntryImage image = view_.pool().entry(entry.bits(), root_link_);
    if (is_strict_ && (image.key < at.first || image.key >= at.first + key_count))
      throw Damage{entry.bits(), "name out of place"};
    if (image.key < key_min_) throw Damage{entry.bits(), "an entry is out of order"};
    key_min_ = image.key + 1;
    if (image.key >= from_ && !on_entry(at, entry.bits(), image)) return false;
  }
  return true;
}

// `parent_height` is 0 for the root link, which may point to anything from a page to the tallest
// tree.
bool TreeVisitor::visit_tree_link(Offset link, const TreePosition& at, unsigned parent_height) {
  try {
    const Pointer pointer = view_.get(link);
    if (!pointer) return true;
    const unsigned height = is_page_tag(pointer.tag()) ? 0 : pointer.tag();
    if (height > kTreeHeightMax || (parent_height != 0 && height != parent_height - 1))
      throw Damage{link, "wrong height"};
    const std::uint64_t page_count = 1ULL << (height * PmTreeNode::kBits);
    if (at.first + page_count <= from_) return true;
    if (height == 0) {
      // The visitor does not read a data page, so a page on a bad block is no damage to the tree.
      if (!view_.pool().can_hold_page(pointer, at.first))
        throw Damage{pointer.offset(), "pointer out of bounds"};
      bytes_left_ -= std::min(kPageBytes, bytes_left_);
      return on_page(at, pointer);
    }
    const Offset node = view_.pool().checked(pointer.offset(), sizeof(PmTreeNode));
    if (is_repeated(node)) throw Damage{link, "a node is used twice"};
    return visit_node(node, at, page_count, [&](Offset slot_link, const TreePosition& below) {
      return visit_tree_link(slot_link, below, height);
    });
  } catch (const Damage& damage) {
    if (is_strict_) throw;
    return on_damage(at, damage);
  }
}

}  // namespace pmfuse
