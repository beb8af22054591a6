#include "verify/fsck/checking/content_checker.h"

#include <sys/stat.h>

#include <algorithm>

#include "verify/fsck/checking/sum_checker.h"

namespace pmfuse {
namespace {

bool is_inline(const PmAttributes& attributes) {
  return (attributes.flags & PmAttributes::kInlineData) != 0;
}

Block inline_block(Offset inode, const PmAttributes& attributes) {
  return {inode, 0, parent_link_of(inode), inline_data_of(inode),
          std::min(attributes.size_bytes, PmInode::kInlineBytes)};
}

struct SymlinkTarget {
  Block block;
  // Empty if there is none. One on a bad page has a finding of its own, and a placeholder here.
  std::string_view text;
  bool is_shared = false;  // Other files may have its page, so a repair must not write there.
};

SymlinkTarget target_of_symlink(const Pool& pool, Offset symlink, const PmAttributes& attributes) {
  SymlinkTarget target{inline_block(symlink, attributes)};
  if (!is_inline(attributes)) {
    const Pointer page = recover_link(pool, root_link_of(symlink)).value_or(Pointer());
    if ((page.tag() & ~kSharedTag) != 0 || !pool.can_hold(page.offset(), kPageBytes)) return {};
    if (!pool.medium().probe(page.offset(), kPageBytes)) return {.text = "?"};
    target.block = {symlink, 0, root_link_of(symlink), page.offset(), attributes.size_bytes};
    const std::uint64_t count = share_count_of(read_word(pool, map_word_at(page.offset())));
    target.is_shared = count > 1 || (count == 0 && page.tag() == kSharedTag);
  }
  target.text = {reinterpret_cast<const char*>(pool.medium().bytes_at(target.block.data)),
                 attributes.size_bytes};
  return target;
}

void check_symlink(CheckContext& context, Offset symlink, const PmAttributes& attributes,
                   Route route) {
  const auto [block, text, is_shared] = target_of_symlink(context.pool, symlink, attributes);
  if (block.data == 0) return;
  if (!check_sum(context, block, attributes, is_shared, route)) return;

  // With no checksum, a NUL is the only damage that shows, and the old byte is unknown.
  const std::size_t index = text.find('\0');
  if (index == std::string_view::npos) return;
  context.log.report(fault::kSymlinkByte, block.data + index, route);
  // A sum must be gone before its bytes change, so the next pass replaces the byte.
  if (block.sum(context.pool.medium()).bytes != 0) {
    context.defects.wrong_words[latest_word_at(block.link)] = 0;
  } else {
    context.defects.symlink_nuls.push_back(block.data + index);
  }
}

void note_provisional(CheckContext& context, Offset at, Route route) {
  if (!std::exchange(context.defects.has_provisional_pages, true) && context.home.is_clean())
    context.log.report(fault::kProvisional, at, route);
}

class FileTreeChecker {
 public:
  FileTreeChecker(CheckContext& context, Offset inode, const PmAttributes& attributes, Route route)
      : context_(context),
        inode_(inode),
        attributes_(attributes),
        route_(route),
        written_pages_max_(pages_for(is_mapped() ? kFileBytesMax : attributes.size_bytes)) {}

  std::uint64_t count_kept_pages() && {
    if (is_mapped()) note_provisional(context_, inode_, route_);
    check_below(root_link_of(inode_), std::nullopt, 0);
    return page_count_;
  }

 private:
  bool is_mapped() const { return S_ISREG(attributes_.mode) && attributes_.is_mapped(); }

  // Returns true if something below the link is kept. Only the root link has no expected height.
  bool check_below(Offset link, std::optional<unsigned> height, std::uint64_t first_page) {
    const std::optional<Pointer> pointer = check_link(context_, link, route_);
    if (pointer == Pointer()) return false;
    const Fault* fault = &fault::kTree;
    if (pointer && (!height || (pointer->tag() & kHeightTagMask) == *height)) {
      fault = is_page_tag(pointer->tag()) ? check_page(link, *pointer, first_page)
                                          : check_node(*pointer, first_page);
    }
    if (fault == nullptr) return true;
    context_.log.report(*fault, link, route_);
    context_.defects.wrong_links.emplace_back(link, Pointer());
    return false;
  }

  // check_page() and check_node() return the reason why the object cannot be kept, or null.
  const Fault* check_page(Offset link, Pointer pointer, std::uint64_t index) {
    const Offset page = pointer.offset();
    const bool is_written = (pointer.tag() & kUnwrittenTag) == 0;
    const bool is_in_whole = (pointer.tag() & kWholeTag) != 0;
    const bool is_shared = pointer.tag() == kSharedTag;
    SpaceChecker& space = context_.space;
    if (is_shared && !context_.pool.superblock().has(Feature::kClones)) return &fault::kTree;
    if (is_in_whole ? !space.may_be_in_whole(pointer, index)
                    : !context_.pool.can_hold(page, kPageBytes)) {
      return &fault::kTree;
    }
    if (is_written && index >= written_pages_max_) return &fault::kPastSize;
    if (is_in_whole
            ? !space.claim_in_whole(page, FileChunk::with_page(inode_, index))
            : !space.claim_page(link, pointer, SpaceClaim::data(page, inode_, index), route_)) {
      return &fault::kCrossLink;
    }
    if (is_written) check_data(link, pointer, index);
    // The flag would let programs store straight into a page that other files have.
    if (is_shared && is_mapped()) {
      context_.log.report(fault::kMappedShare, link, route_);
      context_.defects.inodes[inode_].illegal_feature_flags |= PmAttributes::kMapped;
    }
    if (pointer.tag() == kProvisionalTag) note_provisional(context_, page, route_);
    ++page_count_;
    return nullptr;
  }

  void check_data(Offset link, Pointer page, std::uint64_t index) {
    const std::uint64_t size = attributes_.size_bytes;
    const Block block{inode_, index, link, page.offset(),
                      std::min(kPageBytes, size - std::min(size, index * kPageBytes))};
    // check_symlink() reads a target.
    if (S_ISREG(attributes_.mode))
      check_sum(context_, block, attributes_, page.tag() == kSharedTag, route_);
    if (context_.pool.medium().is_lost(block.data, kPageBytes))
      context_.log.report(fault::kLostData, block.data, route_);
  }

  const Fault* check_node(Pointer pointer, std::uint64_t first_page) {
    const Offset node = pointer.offset();
    const unsigned height = pointer.tag();
    if (height > kTreeHeightMax || !context_.pool.can_hold(node, sizeof(PmTreeNode)))
      return &fault::kTree;
    const auto is_ours = [&] { return leads_to_own_data(pointer, first_page); };
    if (!context_.space.claim(SpaceClaim::node(node), route_, is_ours)) return &fault::kCrossLink;
    const std::size_t wrong_before = context_.defects.wrong_links.size();
    bool keeps_something = false;
    for (std::uint64_t slot = 0; slot < PmTreeNode::kSlots; ++slot) {
      keeps_something |= check_below(slot_link_of(node, slot), height - 1,
                                     first_page + (slot << (height - 1) * PmTreeNode::kBits));
    }
    if (keeps_something) return nullptr;
    // A damaged pointer may have led to something that never was a node. Its "links" are forgotten,
    // so that a repair does not write over whatever really lies there.
    context_.defects.wrong_links.resize(wrong_before);
    context_.space.reject(SpaceClaim::node(node));
    return &fault::kEmptyNode;
  }

  // True if the maps give the first data page below the node to this inode. Of a page in a whole
  // extent it is known only whether it lies at the right place, and who has won the vote. Shared
  // pages have no owner and are passed over. If there are only those, no claimant keeps a contested
  // node, rather than one get another's data, and salvage saves the pages.
  bool leads_to_own_data(Pointer child, std::uint64_t index) const {
    const bool is_contested = context_.space.is_contested(child.offset());
    for (unsigned level = 0, height = child.tag(); level < kTreeHeightMax; ++level) {
      const Offset parent = std::exchange(child, Pointer()).offset();
      std::uint64_t slot = 0;
      bool has_shared_page = false;
      for (; slot < PmTreeNode::kSlots && !child; ++slot) {
        child = recover_link(context_.pool, slot_link_of(parent, slot)).value_or(Pointer());
        if (child.tag() != kSharedTag) continue;
        has_shared_page = true;
        child = Pointer();
      }
      if (!child) return has_shared_page && !is_contested;
      if (height > 0) index += (slot - 1) << --height * PmTreeNode::kBits;
      if ((child.tag() & kWholeTag) != 0) {
        return context_.space.may_be_in_whole(child, index) &&
               !context_.space.has_lost_vote(child.offset(), FileChunk::with_page(inode_, index));
      }
      const Offset node = child.offset();
      if (!context_.pool.can_hold(node, sizeof(PmTreeNode))) return false;
      const std::uint64_t word = context_.space.maps().word_for(node);
      if (kind_of(word) == PageKind::kData) return owner_of(detail_of(word)) == inode_;
    }
    return false;
  }

  CheckContext& context_;
  const Offset inode_;
  const PmAttributes& attributes_;
  const Route route_;
  const std::uint64_t written_pages_max_;
  std::uint64_t page_count_ = 0;
};

}  // namespace

std::uint64_t check_content(CheckContext& context, Offset inode, const PmAttributes& attributes,
                            Route route) {
  std::uint64_t page_count = 0;
  if (!is_inline(attributes) && (S_ISREG(attributes.mode) || S_ISLNK(attributes.mode))) {
    page_count = FileTreeChecker(context, inode, attributes, route).count_kept_pages();
  } else if (const Offset link = root_link_of(inode);
             check_link(context, link, route) != Pointer()) {
    context.log.report(fault::kNeedlessTree, link, route);
    context.defects.wrong_links.emplace_back(link, Pointer());
  }
  if (S_ISLNK(attributes.mode) && page_count == attributes.page_count)
    check_symlink(context, inode, attributes, route);
  // An empty file may still have the sum of what it once held inline.
  if (S_ISREG(attributes.mode) && is_inline(attributes) && attributes.size_bytes != 0)
    check_sum(context, inline_block(inode, attributes), attributes, /*is_shared=*/false, route);
  return page_count;
}

void check_sharing(CheckContext& context) {
  for (const auto& [page, untagged] : context.space.untagged_links()) {
    if (links_in(context.space.claims().word_for(page)) == 1 || !untagged.is_written) continue;
    context.log.report(fault::kUntagged, untagged.link, untagged.route);
    context.defects.wrong_links.emplace_back(untagged.link, Pointer(page, kSharedTag));
  }
  // Until there is a second link, a crash may keep a tag or a count and lose the header's word.
  if (!context.space.has_sharing() || context.home.has(Feature::kClones)) return;
  context.log.report(fault::kFeatures, features_at(context.scope.id), {});
  context.defects.wrong_words[features_at(context.scope.id)] =
      seal(context.home.features | static_cast<std::uint64_t>(Feature::kClones));
}

bool is_unusable_symlink(const Pool& pool, Offset inode, const PmAttributes& attributes) {
  if (!S_ISLNK(attributes.mode)) return false;
  const SymlinkTarget target = target_of_symlink(pool, inode, attributes);
  return target.text.empty() || std::ranges::count(target.text, '\0') > (target.is_shared ? 0 : 1);
}

}  // namespace pmfuse
