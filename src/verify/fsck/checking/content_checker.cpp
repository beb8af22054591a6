#include "verify/fsck/checking/content_checker.h"

#include <sys/stat.h>

#include <algorithm>

namespace pmfuse {
namespace {

bool is_inline(const PmAttributes& attributes) {
  return (attributes.flags & PmAttributes::kInlineData) != 0;
}

// Empty if the symlink has no target. A target on a bad page has a finding of its own, and is
// returned as a placeholder.
std::string_view target_of_symlink(const Pool& pool, Offset symlink,
                                   const PmAttributes& attributes) {
  Offset text = inline_data_of(symlink);
  if (!is_inline(attributes)) {
    text = recover_link(pool, root_link_of(symlink)).value_or(Pointer()).bits();
    if (!pool.can_hold(text, kPageBytes)) return {};
    if (!pool.medium().probe(text, kPageBytes)) return "?";
  }
  return {reinterpret_cast<const char*>(pool.medium().bytes_at(text)), attributes.size_bytes};
}

// A target has no checksum, so a NUL is the only damage that shows, and the old byte is unknown.
void check_symlink(CheckContext& context, Offset symlink, const PmAttributes& attributes,
                   Route route) {
  const std::string_view target = target_of_symlink(context.pool, symlink, attributes);
  const std::size_t index = target.find('\0');
  if (index == std::string_view::npos) return;
  const Offset at =
      reinterpret_cast<const std::byte*>(&target[index]) - context.pool.medium().bytes_at(0);
  context.log.report(fault::kSymlinkByte, at, route);
  context.defects.symlink_nuls.push_back(at);
}

void note_provisional(CheckContext& context, Offset at, Route route) {
  if (!std::exchange(context.defects.has_provisional_pages, true) && context.home.is_clean())
    context.log.report(fault::kProvisional, at, route);
}

class FileTreeChecker {
 public:
  FileTreeChecker(CheckContext& context, Offset inode, Route route, std::uint64_t written_pages_max)
      : context_(context), inode_(inode), route_(route), written_pages_max_(written_pages_max) {}

  std::uint64_t count_kept_pages() && {
    check_below(root_link_of(inode_), std::nullopt, 0);
    return page_count_;
  }

 private:
  // Returns true if something below the link is kept. Only the root link has no expected height.
  bool check_below(Offset link, std::optional<unsigned> height, std::uint64_t first_page) {
    const std::optional<Pointer> pointer = check_link(context_, link, route_);
    if (pointer == Pointer()) return false;
    const Fault* fault = &fault::kTree;
    if (pointer && (!height || (pointer->tag() & kHeightTagMask) == *height)) {
      fault = is_page_tag(pointer->tag()) ? check_page(*pointer, first_page)
                                          : check_node(*pointer, first_page);
    }
    if (fault == nullptr) return true;
    context_.log.report(*fault, link, route_);
    context_.defects.wrong_links.emplace_back(link, Pointer());
    return false;
  }

  // check_page() and check_node() return the reason why the object cannot be kept, or null.
  const Fault* check_page(Pointer pointer, std::uint64_t index) {
    const Offset page = pointer.offset();
    const bool is_written = (pointer.tag() & kUnwrittenTag) == 0;
    const bool is_in_whole = (pointer.tag() & kWholeTag) != 0;
    SpaceChecker& space = context_.space;
    if (is_in_whole ? !space.may_be_in_whole(pointer, index)
                    : !context_.pool.can_hold(page, kPageBytes)) {
      return &fault::kTree;
    }
    if (is_written && index >= written_pages_max_) return &fault::kPastSize;
    if (is_in_whole ? !space.claim_in_whole(page, FileChunk::with_page(inode_, index))
                    : !space.claim(SpaceClaim::data(page, inode_, index), route_)) {
      return &fault::kCrossLink;
    }
    if (is_written && context_.pool.medium().is_lost(page, kPageBytes))
      context_.log.report(fault::kLostData, page, route_);
    if (pointer.tag() == kProvisionalTag) note_provisional(context_, page, route_);
    ++page_count_;
    return nullptr;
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
  // extent it is known only whether it lies at the right place, and who has won the vote.
  bool leads_to_own_data(Pointer child, std::uint64_t index) const {
    for (unsigned level = 0, height = child.tag(); level < kTreeHeightMax; ++level) {
      const Offset parent = std::exchange(child, Pointer()).offset();
      std::uint64_t slot = 0;
      for (; slot < PmTreeNode::kSlots && !child; ++slot)
        child = recover_link(context_.pool, slot_link_of(parent, slot)).value_or(Pointer());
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
  const Route route_;
  const std::uint64_t written_pages_max_;
  std::uint64_t page_count_ = 0;
};

}  // namespace

std::uint64_t check_content(CheckContext& context, Offset inode, const PmAttributes& attributes,
                            Route route) {
  std::uint64_t page_count = 0;
  if (!is_inline(attributes) && (S_ISREG(attributes.mode) || S_ISLNK(attributes.mode))) {
    const bool is_mapped = S_ISREG(attributes.mode) && attributes.is_mapped();
    if (is_mapped) note_provisional(context, inode, route);
    const std::uint64_t end = pages_for(is_mapped ? kFileBytesMax : attributes.size_bytes);
    page_count = FileTreeChecker(context, inode, route, end).count_kept_pages();
  } else if (const Offset link = root_link_of(inode);
             check_link(context, link, route) != Pointer()) {
    context.log.report(fault::kNeedlessTree, link, route);
    context.defects.wrong_links.emplace_back(link, Pointer());
  }
  if (S_ISLNK(attributes.mode) && page_count == attributes.page_count)
    check_symlink(context, inode, attributes, route);
  return page_count;
}

bool is_unusable_symlink(const Pool& pool, Offset inode, const PmAttributes& attributes) {
  if (!S_ISLNK(attributes.mode)) return false;
  const std::string_view target = target_of_symlink(pool, inode, attributes);
  return target.empty() || std::ranges::count(target, '\0') > 1;
}

}  // namespace pmfuse
