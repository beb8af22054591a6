// The indexes of directories and of xattrs. Whatever is wrong with one, the remedy is the same:
// note the entries worth keeping, look for more among the strays, and build it anew.
#include <algorithm>

#include "check/walker.h"

namespace pmfuse {
namespace {

bool is_legal_file_name(std::string_view name) {
  return name != "." && name != ".." &&
         std::none_of(name.begin(), name.end(), [](char c) { return c == '/' || c == '\0'; });
}

}  // namespace

void Walker::walk_index(Index index) {
  walk_link(index, index.root(), 0, 0);
  if (index.is_broken) broken_indexes_.push_back(std::move(index));
}

// All keys below the link must start with `prefix`, which has five bits for each level of `depth`.
void Walker::walk_link(Index& index, Offset link, int depth, std::uint64_t prefix) {
  std::optional<Pointer> pointer = follow_in(index, link);
  if (pointer && pointer->tag() == kIndexNodeTag) {
    const Offset node = pointer->offset();
    // An index yields a node to any rival, since it can find its entries again by their keys.
    const auto has_no_rival = [&] {
      return !claims_.has(Claim::node(node)) && !contested_.contains(node);
    };
    if (depth == kIndexDepthMax || !pool_.can_hold(node, sizeof(PmNode)) ||
        !claim(Claim::node(node), index.place, has_no_rival)) {
      return break_index(index, fault::kIndex, link);
    }
    index.nodes.push_back(node);
    const std::size_t entries_before = index.entries.size();
    for (std::uint64_t slot = 0; slot < PmNode::kSlots; ++slot) {
      walk_link(index, slot_link_of(node, slot), depth + 1, prefix << PmNode::kBits | slot);
    }
    if (index.entries.size() == entries_before && !index.is_broken) {
      break_index(index, fault::kIndex, node);
    }
    return;
  }

  // Keys must rise, so a chain cannot loop.
  for (std::uint64_t key_min = 0; pointer && *pointer; pointer = follow_in(index, link)) {
    const Offset entry = pointer->bits();
    if (!pool_.can_hold(entry, kLineBytes)) return break_index(index, fault::kIndex, link);
    EntryImage image;
    try {
      image = pool_.entry(entry, index.root());
    } catch (const Damage&) {
      return break_index(index, fault::kEntry, entry);
    }
    if (image.key < key_min || image.key >> (kKeyBits - depth * PmNode::kBits) != prefix) {
      return break_index(index, fault::kIndex, link);
    }
    visit_entry(index, entry, image);
    key_min = image.key + 1;
    link = next_link_of(entry);
  }
}

std::optional<Pointer> Walker::follow_in(Index& index, Offset link) {
  if (is_sealed(maps_.load(link))) [[likely]]
    return follow(link, index.place);
  // No edit is planned for a mended link: it may lie in what was never a node.
  const std::optional<Pointer> mended = recover_link(pool_, link);
  if (mended) {
    report(fault::kPointerBit, link, index.place);
    note_if_foreign(*mended);
    index.is_broken = true;
  } else {
    break_index(index, fault::kIndex, link);
  }
  return mended;
}

void Walker::visit_entry(Index& index, Offset entry, const EntryImage& image) {
  const Claim slot = Claim::entry(entry, image.name.size());
  const Place place = index.holds_xattrs() ? index.place : Place{index.directory, entry};
  if (!claim(slot, place)) return break_index(index, fault::kEntry, entry);

  bool keep = false;
  if (index.holds_xattrs()) {
    keep = visit_xattr(index, entry, image.name);
    if (!keep) report(fault::kBadXattr, entry, place);
  } else if (!is_legal_file_name(image.name)) {
    report(fault::kName, entry, place);
  } else {
    keep = visit_target(place, follow(target_link_of(entry), place).value_or(Pointer()));
  }
  if (keep) {
    index.entries.push_back({image.key, entry});
  } else {
    index.is_broken = true;
    discarded_.push_back(slot);
  }
}

bool Walker::visit_xattr(const Index& index, Offset entry, std::string_view name) {
  bool is_legal = name.find('\0') == std::string_view::npos;
  if (const std::optional<RecoveredInode> found = recover_inode(pool_, index.inode)) {
    const PmTwin& twin = found->image.twin;
    for_each_inline_xattr(
        twin.xattrs, twin.attributes.xattr_bytes,
        [&](std::string_view other, std::string_view) { is_legal &= other != name; });
  }
  if (!is_legal) return false;

  const Offset value = follow(target_link_of(entry), index.place).value_or(Pointer()).bits();
  absl::InlinedVector<Claim, 4> parts;
  try {
    parts.push_back(Claim::slot(value, lines_for(value_object_bytes(pool_.value(value).size()))));
    pool_.for_each_value_page(value, [&](Offset page) {
      parts.push_back(Claim::data(page, index.inode, PmValue::kFirstPageIndex + parts.size() - 1));
    });
  } catch (const Damage& damage) {
    note_if_foreign(Pointer(damage.offset));
    if (pool_.medium().is_lost(damage.offset, 1))
      report(fault::kUnreadable, damage.offset, index.place);
    return false;
  }
  for (auto part = parts.begin(); part != parts.end(); ++part) {
    if (claim(*part, index.place)) continue;
    discarded_.insert(discarded_.end(), parts.begin(), part);
    return false;
  }
  return true;
}

void Walker::break_index(Index& index, const Fault& fault, Offset offset) {
  const Fault& of_xattrs = &fault == &fault::kEntry ? fault::kBadXattr : fault::kXattrIndex;
  const bool inode_is_destroyed = index.is_broken && offset == index.root();
  if (!inode_is_destroyed) report(index.holds_xattrs() ? of_xattrs : fault, offset, index.place);
  index.is_broken = true;
}

void Walker::plan_indexes() {
  for (const Index& index : broken_indexes_) {
    plan_.indexes[index.root()].assign(index.entries.begin(), index.entries.end());
    for (const Offset node : index.nodes) discarded_.push_back(Claim::node(node));
  }
}

}  // namespace pmfuse
