#include "core/structures/file_tree.h"

#include <set>

#include "base/memory.h"

namespace pmfuse {
namespace {

constexpr unsigned height_of(Pointer pointer) { return pointer.tag() & kHeightTagMask; }
constexpr std::uint64_t pages_below(unsigned height) {
  return 1ULL << (height * PmTreeNode::kBits);
}

// A subtree: the link to it, and the first page index that it covers.
struct Subtree {
  Offset link;
  unsigned height;
  std::uint64_t begin;

  std::uint64_t end() const { return begin + pages_below(height); }
  Subtree child(Offset node, std::uint64_t slot) const {
    return {slot_link_of(node, slot), height - 1, begin + slot * pages_below(height - 1)};
  }
  // The slot of its node that covers `index`, or the nearest.
  std::uint64_t slot_of(std::uint64_t index) const {
    return (std::clamp(index, begin, end() - 1) - begin) >> ((height - 1) * PmTreeNode::kBits);
  }
};

// What `pointer`, found in that subtree's link, points to.
Offset checked(const View& view, Pointer pointer, const Subtree& tree) {
  const bool fits = tree.height == 0 ? is_page_tag(pointer.tag()) : pointer.tag() == tree.height;
  if (!fits) throw Damage{pointer.offset(), "wrong height in a file tree"};
  if (tree.height != 0) return view.pool().checked(pointer.offset(), sizeof(PmTreeNode));
  // A data page need not be readable: the file can still be cut short or deleted.
  if (!view.pool().can_hold_page(pointer, tree.begin))
    throw Damage{pointer.offset(), "pointer out of bounds"};
  return pointer.offset();
}

Subtree whole_tree(const View& view, Offset root_link) {
  return {root_link, height_of(view.get(root_link)), 0};
}

class TreeScan {
 public:
  TreeScan(const View& view, std::uint64_t begin, std::uint64_t end, FileTree::RunVisitor visit,
           FileTree::NodeVisitor visit_node)
      : view_(view),
        begin_(begin),
        end_(end),
        visit_(visit),
        visit_node_(visit_node),
        run_{begin, 0},
        pages_left_(view.pool().size_bytes() / kPageBytes) {}

  bool run(Offset root_link) {
    const Subtree tree = whole_tree(view_, root_link);
    if (begin_ < tree.end() && !below(tree)) return false;
    return extend_to(end_, Pointer()) && (run_.count == 0 || visit_(run_));
  }

 private:
  bool below(const Subtree& tree) {
    const Pointer pointer = view_.get(tree.link);
    if (!pointer) return extend_to(std::min(tree.end(), end_), Pointer());
    const Offset object = checked(view_, pointer, tree);
    if (tree.height == 0) {
      if (pages_left_ != 0) --pages_left_;
      return extend_to(tree.end(), pointer);
    }
    // These two checks bound the scan of a damaged tree whose nodes are shared. Only that, or a
    // file cloned into itself, has more links than the pool has pages, so no other pays for the
    // set.
    if (pages_left_ == 0 && !seen_nodes_.insert(object).second)
      throw Damage{tree.link, "a node is used twice"};
    if (begin_ <= tree.begin && tree.end() <= end_ && view_.is_empty_node(object))
      throw Damage{object, "empty tree node"};
    visit_node_(object);
    for (std::uint64_t slot = tree.slot_of(begin_); slot <= tree.slot_of(end_ - 1); ++slot) {
      if (tree.height == 1 && try_next_page(slot_link_of(object, slot))) continue;
      if (!below(tree.child(object, slot))) return false;
    }
    return true;
  }

  // Most pages follow the one before. That has been checked, and only the ends of an extent differ.
  bool try_next_page(Offset link) {
    const Pointer next = run_.first.in_run(run_.count);
    const std::uint64_t place = next.offset() % kExtentBytes / kPageBytes;
    if (place == 0 || place == kPagesPerExtent - 1 || view_.get(link) != next) return false;
    if (pages_left_ != 0) --pages_left_;
    ++run_.count;
    return true;
  }

  // The pages from the end of the current run to `end` start with `first`.
  bool extend_to(std::uint64_t end, Pointer first) {
    const std::uint64_t index = run_.index + run_.count;
    if (end <= index) return true;
    const bool starts_extent = first && first.offset() % kExtentBytes == 0;
    if (run_.count != 0 && run_.first.in_run(run_.count) == first && !starts_extent) {
      run_.count = end - run_.index;
      return true;
    }
    const Run finished = std::exchange(run_, {index, end - index, first});
    return finished.count == 0 || visit_(finished);
  }

  const View& view_;
  const std::uint64_t begin_;
  const std::uint64_t end_;
  const FileTree::RunVisitor visit_;
  const FileTree::NodeVisitor visit_node_;
  Run run_;
  std::uint64_t pages_left_;
  std::set<Offset> seen_nodes_;
};

// Clears the links to [begin, end) in a subtree. Returns true if nothing of the subtree is left, in
// which case the caller clears the link to it.
bool cut(Draft& draft, const Subtree& tree, std::uint64_t begin, std::uint64_t end) {
  const Pointer pointer = draft.get(tree.link);
  if (!pointer || (begin <= tree.begin && tree.end() <= end)) return true;
  const Offset node = checked(draft, pointer, tree);
  // Only the first and the last child can be cut in part.
  std::uint64_t first = tree.slot_of(begin);
  std::uint64_t last = tree.slot_of(end - 1) + 1;
  const bool several = last - first > 1;
  if (!cut(draft, tree.child(node, first), begin, end)) ++first;
  if (several && !cut(draft, tree.child(node, last - 1), begin, end)) --last;
  if (first >= last) return false;
  draft.set(slot_link_of(node, first), Pointer(), last - first);
  return draft.is_empty_node(node);
}

}  // namespace

bool FileTree::scan(const View& view, std::uint64_t begin, std::uint64_t end, RunVisitor visit,
                    NodeVisitor visit_node) const {
  return begin >= end || TreeScan(view, begin, end, visit, visit_node).run(root_link_);
}

Offset FileTree::link_to(const View& view, std::uint64_t index) const {
  Subtree tree = whole_tree(view, root_link_);
  if (index >= tree.end()) return 0;
  while (tree.height != 0) {
    const Pointer node = view.get(tree.link);
    if (!node) return 0;
    tree = tree.child(checked(view, node, tree), tree.slot_of(index));
  }
  return tree.link;
}

Pointer FileTree::page_in(const View& view, Offset link, std::uint64_t index) {
  const Pointer pointer = link == 0 ? Pointer() : view.get(link);
  if (pointer) checked(view, pointer, {link, 0, index});
  return pointer;
}

void FileTree::map(Draft& draft, Run run) const {
  if (run.is_written()) draft.note({Edit::kMove, run.begin_byte(), run.end_byte()});
  // The tree grows at the top: the old root becomes the first child of the new one.
  Subtree root = whole_tree(draft, root_link_);
  while (root.end() < run.index + run.count) {
    ++root.height;
    const Pointer old_root = draft.get(root_link_);
    if (!old_root) continue;
    if (root.height == 1) draft.note({Edit::kMove, 0, kPageBytes});
    const Offset node = draft.new_node();
    draft.set(slot_link_of(node, 0), old_root);
    draft.set(root_link_, Pointer(node, root.height));
  }

  while (run.count != 0) {
    Subtree tree = root;
    while (tree.height != 0) {
      Pointer node = draft.get(tree.link);
      if (!node) {
        node = Pointer(draft.new_node(), tree.height);
        draft.set(tree.link, node);
      }
      tree = tree.child(checked(draft, node, tree), tree.slot_of(run.index));
    }
    const std::uint64_t count =
        std::min(run.count, PmTreeNode::kSlots - run.index % PmTreeNode::kSlots);
    draft.set(tree.link, run.first, count);
    run = run.after(count);
  }
}

std::uint64_t FileTree::unmap(Draft& draft, std::uint64_t begin, std::uint64_t end) const {
  const MayFail may_fail;  // The lists grow with the range, and the draft can still be dropped.
  std::uint64_t freed_pages = 0;
  absl::InlinedVector<Offset, 8> nodes;
  std::vector<Run> in_whole_extents;
  scan(
      draft, begin, end,
      [&](const Run& run) {
        if (!run.first) return true;
        run.is_in_whole_extent() ? in_whole_extents.push_back(run) : draft.free(run.pages());
        freed_pages += run.count;
        return true;
      },
      [&](Offset node) { nodes.push_back(node); });
  if (freed_pages == 0) return 0;

  if (cut(draft, whole_tree(draft, root_link_), begin, end)) draft.set(root_link_, Pointer());
  for (const Run& run : in_whole_extents) free(draft, run);
  // The nodes that survive are on the paths to the range's two edges.
  absl::InlinedVector<Offset, 2 * kTreeHeightMax> survivors;
  for (const std::uint64_t edge : {begin, end - 1}) {
    scan(
        draft, edge, edge + 1, [](const Run&) { return true; },
        [&](Offset node) { survivors.push_back(node); });
  }
  for (const Offset node : nodes) {
    if (std::ranges::find(survivors, node) == survivors.end()) draft.free_node(node);
  }
  return freed_pages;
}

void FileTree::free(Draft& draft, const Run& run) const {
  if (!run.is_in_whole_extent()) return draft.free(run.pages());
  const std::uint32_t extent = extent_of(run.first.offset());
  const std::uint64_t first = run.index / kPagesPerExtent * kPagesPerExtent;
  const auto lies_elsewhere = [&](const Run& other) {
    return extent_of(other.first.offset()) != extent;
  };
  if (scan(draft, first, first + kPagesPerExtent, lies_elsewhere)) draft.free_extent(extent);
}

}  // namespace pmfuse
