// Visiting every object of a name index or a file tree, in either view: each node before what lies
// below it, entries in key order, and data pages in file order. A subclass overrides the hooks for
// the objects that it cares about.
//
// A visit ends whatever the pool holds. It can be stopped by a hook, and resumed later from a key
// or a page index, even if the structure has changed meanwhile. The caller holds the inode's lock.
#pragma once

#include <set>
#include <span>

#include "core/structures/view.h"

namespace pmfuse {

// Where a link is in its index or tree.
struct TreePosition {
  std::span<const std::uint8_t> slots;  // The slot taken in each node, from the root down.
  std::uint64_t first;                  // The lowest key or page index that belongs below the link.
};

class TreeVisitor {
 public:
  enum class OnDamage {
    // Throw Damage. An empty node and an entry below the wrong slot count as damage too.
    kThrow,
    // Call on_damage(), skip what cannot be read, and go on with the next slot.
    kSkip,
  };

  // Both return false if a hook has stopped the visit. A resumed visit meets the nodes above its
  // starting point again.
  bool visit_index(Offset root_link, std::uint64_t from_key = 0);
  bool visit_file_tree(Offset root_link, std::uint64_t from_page = 0);

 protected:
  TreeVisitor(const View& view, OnDamage on_damage)
      : view_(view), is_strict_(on_damage == OnDamage::kThrow) {}
  ~TreeVisitor() = default;

  const View& view() const { return view_; }

  // A hook returns false to stop the visit. Damage that a hook throws is treated like any other.
  // `count` is how many keys or page indexes the node covers.
  virtual bool on_node(const TreePosition&, Offset /*node*/, std::uint64_t /*count*/) {
    return true;
  }
  virtual bool on_entry(const TreePosition&, Offset /*entry*/, const EntryImage&) { return true; }
  virtual bool on_page(const TreePosition&, Pointer /*page*/) { return true; }
  virtual bool on_damage(const TreePosition&, const Damage&) { return true; }

 private:
  bool visit_index_link(Offset link, const TreePosition& at);
  bool visit_chain(Pointer entry, const TreePosition& at, std::uint64_t key_count);
  bool visit_tree_link(Offset link, const TreePosition& at, unsigned parent_height);
  bool is_repeated(Offset node);
  template <class VisitLink>
  bool visit_node(Offset node, const TreePosition& at, std::uint64_t count, VisitLink visit_link);

  const View view_;
  const bool is_strict_;

  // The state of one visit.
  Offset root_link_ = 0;
  std::uint64_t from_ = 0;
  std::uint64_t key_min_ = 0;
  std::uint64_t bytes_left_ = 0;
  std::array<std::uint8_t, kIndexDepthMax> slots_{};
  std::set<Offset> seen_nodes_;  // With kThrow, only once there are more links than pages.
};

}  // namespace pmfuse
