// Checked reading. An offset that came from the pool becomes an object only here, and anything
// that does not check out throws Damage.
#pragma once

#include <atomic>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include <absl/functional/function_ref.h>

#include "format/damage.h"
#include "format/objects.h"

namespace pmfuse {

// The durable side of an inode.
struct InodeImage {
  std::uint64_t generation;
  std::uint64_t birth_time;
  PmTwin twin;  // The unused part of the xattr area is zero.
};

struct EntryImage {
  std::uint64_t key;
  std::string_view name;  // Points into the pool.
};

// The size of a pool that may grow while it is in use.
struct LiveSize {
  const std::atomic<std::uint64_t>* bytes;  // It rises before anything points into the new space.
  std::uint64_t limit_bytes;
};

class Pool {
 public:
  // The whole pool.
  Pool(Medium& medium, const PmSuperblock& superblock)
      : Pool(medium, superblock, {nullptr, superblock.size_bytes}) {}
  Pool(Medium& medium, const PmSuperblock& superblock, LiveSize size);
  // One coffer: a pointer into an extent that `owners` gives to another is damage.
  // `discover` is asked about such an extent first. A direct client learns of its extents that way:
  // if the extent is the coffer's, `discover` maps it, enters it in `owners` and returns true.
  Pool(
      const Pool& whole, CofferId coffer, const std::atomic<CofferId>* owners,
      std::function<bool(std::uint32_t)> discover = [](std::uint32_t) { return false; });

  Medium& medium() const { return medium_; }
  // As it was when the pool was opened. The size and the features may have changed since.
  const PmSuperblock& superblock() const { return superblock_; }
  std::uint64_t size_bytes() const {
    return size_.bytes != nullptr ? size_.bytes->load(std::memory_order_acquire)
                                  : size_.limit_bytes;
  }
  std::uint64_t extent_count() const { return size_bytes() / kExtentBytes; }
  // The most that there can be until the pool is next opened, and so the length of arrays by
  // extent.
  std::uint64_t extent_limit() const { return size_.limit_bytes / kExtentBytes; }
  const TableLayout& table() const { return table_; }
  Offset owner_word_at(std::uint64_t extent) const { return table_.word_at(extent); }
  CofferId root_coffer() const { return root_coffer_; }
  CofferId coffer() const { return coffer_; }  // For the whole pool, the root coffer.

  Ino ino_of(Offset inode) const {
    return inode == root_inode_at(root_coffer_) ? kRootIno : Ino(inode / kInodeBytes);
  }
  // 0 for a number that no inode here can have.
  Offset offset_of(Ino ino) const {
    const Offset inode = ino == kRootIno ? root_inode_at(root_coffer_) : Offset(ino * kInodeBytes);
    const bool is_valid = ino < kPoolBytesMax / kInodeBytes && ino_of(inode) == ino;
    return is_valid && can_hold(inode, kInodeBytes) ? inode : Offset{};
  }

  // True if an object may lie there: aligned, and in a page that a coffer can allocate.
  // `alignment` is the object's slot size, or the page size.
  bool can_hold(Offset offset, std::uint64_t alignment) const {
    return offset >= objects_begin_ && offset < size_bytes() - kPageBytes &&
           (offset & (alignment - 1)) == 0 && offset % kExtentBytes >= kPageBytes &&
           offset - coffer_at(coffer_) >= root_inode_at(0) - coffer_at(0) &&
           is_owned_by(coffer_, extent_of(offset));
  }
  // The same for what a file tree points to as the page with that index.
  bool can_hold_page(Pointer page, std::uint64_t index) const {
    if ((page.tag() & kWholeTag) == 0) return can_hold(page.offset(), kPageBytes);
    return fits_whole_extent(page.offset(), index) &&
           is_owned_by(coffer_ + kWholeExtent, extent_of(page.offset()));
  }
  // The part of that which does not depend on the extent's owner.
  bool fits_whole_extent(Offset page, std::uint64_t index) const {
    return page % kExtentBytes == index % kPagesPerExtent * kPageBytes &&
           extent_of(page) > root_coffer_ && extent_of(page) < extent_count() - 1 &&
           !table_.is_pool_extent(extent_of(page));
  }
  // Returns `offset` if an object of that slot size may be read there.
  Offset checked(Offset offset, std::uint64_t alignment) const {
    if (!can_hold(offset, alignment)) throw Damage{offset, "pointer out of bounds"};
    if (medium_.is_lost(offset, alignment)) throw Damage{offset, "media error"};
    return offset;
  }
  // For metadata with no check of its own, where filler could pass for a value.
  void check_readable(Offset offset, std::uint64_t bytes) const {
    if (!medium_.probe(offset, bytes)) throw Damage{offset, "media error"};
  }
  // Throws if part of this piece of an inode's content is known to be lost. Inline content is lost
  // together with the inode, which is damage; any other is LostData.
  void check_content(Offset inode, Offset offset, std::uint64_t bytes) const {
    if (medium_.is_lost(offset, bytes)) [[unlikely]]
      throw_lost_content(inode, offset);
  }

  // The value of the sealed word at a trusted offset.
  std::uint64_t unseal(Offset offset) const {
    const std::uint64_t word = medium_.load(offset);
    if (!is_sealed(word)) throw Damage{offset, "bad pointer or state word"};
    return word & kValueMask;
  }

  // Whether this coffer's header has the feature. A damaged word has none.
  bool coffer_has(Feature feature) const {
    const std::uint64_t word = medium_.load(features_at(coffer_));
    return is_sealed(word) && (word & static_cast<std::uint64_t>(feature)) != 0;
  }

  // True of the one word that a coffer may change in another: a child's link to its mount point.
  bool is_link_of_child(const PmCommitWord& word) const;

  InodeImage inode(Offset offset) const;
  // `index` is the root link of the index that the entry should belong to.
  EntryImage entry(Offset offset, Offset index) const;
  // The size of an xattr value, the data pages of a large one, and its bytes.
  std::uint32_t value_bytes(Offset offset) const;
  void for_each_value_page(Offset offset, absl::FunctionRef<void(Offset)> visit) const;
  std::string value(Offset offset) const;

 private:
  bool is_owned_by(CofferId owner, std::uint32_t extent) const {
    const auto is_known = [&] {
      return extent < owners_.size() && owners_[extent].load(std::memory_order_acquire) == owner;
    };
    return is_known() || (discover_(extent) && (owners_.empty() || is_known()));
  }
  [[noreturn]] void throw_lost_content(Offset inode, Offset from) const;

  Medium& medium_;
  const PmSuperblock superblock_;
  const LiveSize size_;
  const CofferId root_coffer_;
  const TableLayout table_{root_coffer_};
  const CofferId coffer_;
  const std::span<const std::atomic<CofferId>> owners_;
  const std::function<bool(std::uint32_t)> discover_;
  const Offset objects_begin_ = root_inode_at(root_coffer_);
};

// False if no inode can have such attributes and xattrs. `xattr_bytes` must fit the area.
bool is_plausible(const PmTwin& twin);

// Calls `visit(name, value)` for each xattr in a twin. Returns false if they are malformed.
bool for_each_inline_xattr(const PmInlineXattrs& area, std::size_t used_bytes,
                           absl::FunctionRef<void(std::string_view, std::string_view)> visit);

}  // namespace pmfuse
