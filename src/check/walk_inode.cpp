// Inodes, their link counts and their file trees. An inode's attributes are the authority: a tree
// that disagrees is trimmed to fit them, and the pages that it loses become a remnant.
#include <sys/stat.h>

#include <algorithm>

#include "check/walker.h"

namespace pmfuse {
namespace {

constexpr unsigned kDirectoryTag = S_IFDIR >> 12;
constexpr std::uint8_t kKnownInodeFlags = PmAttributes::kInlineData | PmAttributes::kGate |
                                          PmAttributes::kTemperature | PmAttributes::kHinted;

bool is_inline(const PmAttributes& attributes) {
  return (attributes.flags & PmAttributes::kInlineData) != 0;
}

}  // namespace

void Walker::visit_root() {
  const Place place{.entry = root_};
  if (!claim(Claim::inode(root_), place)) {
    // The root has its place whatever the map says.
    claims_.add(Claim::inode(root_));
    report(fault::kNotInMap, map_word_at(root_), place);
  }
  const std::optional<RecoveredInode> found = recover_inode(pool_, root_);
  if (found && S_ISDIR(found->image.twin.attributes.mode)) {
    visit_inode(root_, *found, place);
  } else {
    visit_destroyed_directory(root_, place);
  }
}

// False if the name has to go.
bool Walker::visit_target(Place place, Pointer target) {
  const Offset inode = target.offset();
  const auto refuse_name = [&](const Fault& fault, Offset offset) {
    report(fault, offset, place);
    return false;
  };
  if (!pool_.can_hold(inode, kInodeBytes)) {
    return refuse_name(fault::kTarget, target_link_of(place.entry));
  }
  if (inode == root_) return refuse_name(fault::kSecondName, place.entry);
  const Claim slot = Claim::inode(inode);
  const std::optional<RecoveredInode> found = recover_inode(pool_, inode);
  if (!found) {
    // Its entries name it in their keys, so a directory can be put together again.
    if (target.tag() != kDirectoryTag || !may_be_live(slot) || claims_.has(slot) ||
        !claim(slot, place)) {
      bereft_.try_emplace(inode, place);
      return refuse_name(fault::kNoFile, inode);
    }
    visit_destroyed_directory(inode, place);
    return true;
  }

  const PmAttributes& attributes = found->image.twin.attributes;
  if (S_ISDIR(attributes.mode)) {
    const auto is_its_parent = [&] {
      return recover_link(pool_, parent_link_of(inode)) ==
             Pointer(directories_[place.directory].inode);
    };
    if (!claim(slot, place, is_its_parent)) return refuse_name(fault::kSecondName, place.entry);
    visit_inode(inode, *found, place);
  } else if (claims_.has(slot)) {
    ++names_.try_emplace(inode, Names{place, 1, 1}).first->second.found;
  } else {
    if (!has_sound_target(inode, attributes)) return refuse_name(fault::kSymlink, inode);
    if (!claim(slot, place)) return refuse_name(fault::kInodeOverlap, inode);
    visit_inode(inode, *found, place);
  }
  if (const Pointer right(inode, attributes.mode >> 12); target != right) {
    report(fault::kTypeTag, place.entry, place);
    plan_.links.emplace_back(target_link_of(place.entry), right);
  }
  return true;
}

// The inode has just been claimed.
void Walker::visit_inode(Offset inode, const RecoveredInode& found, Place place) {
  const PmAttributes& attributes = found.image.twin.attributes;
  if (found.source != RecoveredInode::Source::kIntact) {
    const bool is_mended = found.source == RecoveredInode::Source::kMended;
    report(is_mended ? fault::kInodeBit : fault::kTwin, inode, place);
    edit(inode);
  }
  const bool is_gate = visit_flags(inode, attributes, place);
  if (generation_limit_ && found.image.generation >= *generation_limit_) {
    report(fault::kGeneration, inode, place);
  }
  survey_.generation_max = std::max(survey_.generation_max, found.image.generation);

  std::uint64_t page_count = 0;
  if (S_ISDIR(attributes.mode)) {
    visit_directory(inode, place, attributes.link_count, is_gate);
  } else {
    ++survey_.usage.files;
    if (attributes.link_count != 1) names_[inode] = {place, attributes.link_count, 1};
    page_count = walk_content(inode, attributes, place);
  }
  if (page_count != attributes.page_count) {
    // A tree that was cut has had its finding.
    if (last_report_.second != place) report(fault::kPageCount, inode, place);
    edit(inode).page_count = page_count;
    bereft_[inode] = place;
  }
  walk_index({inode, place, kNoDirectory});
  progress_.count_inode();
}

// True of a gate that stays one.
bool Walker::visit_flags(Offset inode, const PmAttributes& attributes, Place place) {
  const bool may_be_gate = S_ISDIR(attributes.mode) && inode != root_;
  const auto known = static_cast<std::uint8_t>(
      may_be_gate ? kKnownInodeFlags : kKnownInodeFlags & ~PmAttributes::kGate);
  if ((attributes.flags & ~known) != 0) {
    report(fault::kFlags, inode, place);
    edit(inode).flags &= known;
  }
  if (!may_be_gate || !is_gate(attributes)) return false;
  if (visit_gate(inode, attributes.device, place)) return true;
  report(fault::kFalseGate, inode, place);
  edit(inode).flags &= ~PmAttributes::kGate;
  edit(inode).device = 0;
  return false;
}

void Walker::visit_destroyed_directory(Offset inode, Place place) {
  const CofferId child = inode == root_ ? kNoCoffer : recall_gate(inode, place);
  report(child == kNoCoffer ? fault::kNoDirectory : fault::kGateInode, inode, place);
  plan_.destroyed_directories[inode] = child;
  visit_directory(inode, place, 0, child != kNoCoffer);
  directories_.back().is_destroyed = true;
  walk_index({inode, place, kNoDirectory, /*is_broken=*/true});
}

void Walker::visit_directory(Offset inode, Place place, std::uint32_t link_count, bool is_gate) {
  if (!is_gate) ++survey_.usage.directories;
  directories_.push_back(
      {.inode = inode, .place = place, .link_count = link_count, .is_gate = is_gate});
  Pointer parent(root_);
  if (place.directory != kNoDirectory) {
    parent = Pointer(directories_[place.directory].inode);
    ++directories_[place.directory].subdirectories;
  } else if (inode != root_) {
    return;  // An orphan gets its parent once it has been adopted.
  }
  if (follow(parent_link_of(inode), place) == parent) return;
  if (!plan_.destroyed_directories.contains(inode)) {
    report(fault::kParent, parent_link_of(inode), place);
  }
  plan_.links.emplace_back(parent_link_of(inode), parent);
}

// True of anything but a symlink that the kernel could not follow.
bool Walker::has_sound_target(Offset symlink, const PmAttributes& attributes) const {
  if (!S_ISLNK(attributes.mode)) return true;
  Offset text = inline_data_of(symlink);
  if (!is_inline(attributes)) {
    text = recover_link(pool_, root_link_of(symlink)).value_or(Pointer()).bits();
    if (!pool_.can_hold(text, kPageBytes) || pool_.medium().is_lost(text, kPageBytes)) return false;
  }
  return attributes.size_bytes != 0 &&
         std::memchr(pool_.medium().bytes_at(text), 0, attributes.size_bytes) == nullptr;
}

// Returns how many pages the inode keeps.
std::uint64_t Walker::walk_content(Offset inode, const PmAttributes& attributes, Place place) {
  const Offset link = root_link_of(inode);
  if (is_inline(attributes) || !(S_ISREG(attributes.mode) || S_ISLNK(attributes.mode))) {
    if (follow(link, place) != Pointer()) {
      report(fault::kNeedlessTree, link, place);
      plan_.links.emplace_back(link, Pointer());
    }
    return 0;
  }
  Tree tree{inode, place, pages_for(attributes.size_bytes)};
  walk_tree(tree, link, std::nullopt, 0);
  return tree.page_count;
}

// True if the link keeps something. Only the root may have any height.
bool Walker::walk_tree(Tree& tree, Offset link, std::optional<unsigned> height,
                       std::uint64_t first_page) {
  const std::optional<Pointer> pointer = follow(link, tree.place);
  if (pointer == Pointer()) return false;
  const bool fits = pointer && (!height || (pointer->tag() & kHeightTagMask) == *height);
  const Fault* fault = fits ? walk_subtree(tree, *pointer, first_page) : &fault::kTree;
  if (fault == nullptr) return true;
  report(*fault, link, tree.place);
  plan_.links.emplace_back(link, Pointer());
  return false;
}

// Returns the reason, if the subtree has to be cut.
const Fault* Walker::walk_subtree(Tree& tree, Pointer pointer, std::uint64_t first_page) {
  const Offset offset = pointer.offset();
  if ((pointer.tag() & ~kUnwrittenTag) == 0) {
    if (!pool_.can_hold(offset, kPageBytes)) return &fault::kTree;
    if (pointer.tag() == 0 && first_page >= tree.size_pages) return &fault::kPastSize;
    if (!claim(Claim::data(offset, tree.inode, first_page), tree.place)) return &fault::kCrossLink;
    if (pool_.medium().is_lost(offset, kPageBytes)) report(fault::kUnreadable, offset, tree.place);
    ++tree.page_count;
    return nullptr;
  }

  const unsigned height = pointer.tag();
  if (height > kTreeHeightMax || !pool_.can_hold(offset, sizeof(PmNode))) return &fault::kTree;
  const auto is_ours = [&] { return leads_to_data_of(offset, tree.inode); };
  if (!claim(Claim::node(offset), tree.place, is_ours)) return &fault::kCrossLink;
  const std::size_t edits_before = plan_.links.size();
  bool keeps_something = false;
  for (std::uint64_t slot = 0; slot < PmNode::kSlots; ++slot) {
    keeps_something |= walk_tree(tree, slot_link_of(offset, slot), height - 1,
                                 first_page + (slot << (height - 1) * PmNode::kBits));
  }
  if (keeps_something) return nullptr;
  // It may never have been a node, so a repair must not write to it.
  plan_.links.resize(edits_before);
  discarded_.push_back(Claim::node(offset));
  return &fault::kEmptyNode;
}

// Whether the maps give the first data page under a node to that inode.
bool Walker::leads_to_data_of(Offset node, Offset inode) const {
  for (unsigned level = 0; level < kTreeHeightMax; ++level) {
    Pointer child;
    for (std::uint64_t slot = 0; slot < PmNode::kSlots && !child; ++slot) {
      child = recover_link(pool_, slot_link_of(node, slot)).value_or(Pointer());
    }
    node = child.offset();
    if (!pool_.can_hold(node, sizeof(PmNode))) return false;
    const std::uint64_t word = maps_.word_for(node);
    if (kind_of(word) == PageKind::kData) return owner_of(detail_of(word)) == inode;
  }
  return false;
}

// The attributes that a repair will give an inode that has been visited.
PmAttributes& Walker::edit(Offset inode) {
  const auto [edit, is_new] = plan_.inodes.try_emplace(inode);
  // Only a media error since the visit makes this fail, and then there will be no repair.
  if (const auto found = is_new ? recover_inode(pool_, inode) : std::nullopt) {
    edit->second = {found->image, 1 - found->twin};
  }
  return edit->second.image.twin.attributes;
}

bool Walker::link_counts_differ() const {
  return std::any_of(
             names_.begin(), names_.end(),
             [](const auto& file) { return file.second.found != file.second.link_count; }) ||
         std::any_of(directories_.begin(), directories_.end(), [](const Directory& directory) {
           return directory.link_count != 2 + directory.subdirectories;
         });
}

void Walker::settle_link_counts() {
  const auto correct = [&](Offset inode, Place place, std::uint32_t count) {
    report(fault::kLinkCount, inode, place);
    edit(inode).link_count = std::min(count, kLinkCountMax);
  };
  for (const Directory& directory : directories_) {
    // The next pass counts for a directory that this one has to make.
    if (directory.is_destroyed || directory.link_count == 2 + directory.subdirectories) continue;
    correct(directory.inode, directory.place, 2 + directory.subdirectories);
  }
  for (const auto& [inode, names] : names_) {
    if (names.found != names.link_count) correct(inode, names.first, names.found);
  }
}

}  // namespace pmfuse
