// Checked reading. An offset that came from the pool becomes an object only here, and anything
// that does not check out throws Damage.
#pragma once

#include <atomic>
#include <functional>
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

class Pool {
 public:
  // The whole pool.
  Pool(Medium& medium, const PmSuperblock& superblock);
  // One coffer: a pointer into an extent that `owners` gives to another is damage.
  // A direct client learns of its extents as it meets them: `discover` is asked about any other,
  // and if it is the coffer's, maps it and enters it in `owners`.
  Pool(Medium& medium, const PmSuperblock& superblock, CofferId coffer,
       const std::atomic<CofferId>* owners, std::function<bool(std::uint32_t)> discover = nullptr);

  Medium& medium() const { return medium_; }
  const PmSuperblock& superblock() const { return superblock_; }
  std::uint64_t extent_count() const { return superblock_.size_bytes / kExtentBytes; }
  CofferId root_coffer() const { return root_coffer_; }
  CofferId coffer() const { return coffer_; }           // For the whole pool, the root coffer.
  bool has_extent_table() const { return !discover_; }  // A direct client does not map it.

  // True if an object may lie there: aligned, and in a page that a coffer can allocate.
  // `alignment` is the object's slot size, or the page size.
  bool can_hold(Offset offset, std::uint64_t alignment) const {
    return offset >= objects_begin_ && offset < objects_end_ && (offset & (alignment - 1)) == 0 &&
           offset % kExtentBytes >= kPageBytes &&
           offset - coffer_at(coffer_) >= root_inode_at(0) - coffer_at(0) &&
           (owners_ == nullptr ||
            owners_[extent_of(offset)].load(std::memory_order_acquire) == coffer_ ||
            (discover_ && discover_(extent_of(offset))));
  }
  // Returns `offset` if an object of that slot size may be read there.
  Offset checked(Offset offset, std::uint64_t alignment) const {
    if (!can_hold(offset, alignment)) throw Damage{offset, "pointer out of bounds"};
    check_readable(offset, alignment);
    return offset;
  }
  void check_readable(Offset offset, std::uint64_t bytes) const {
    if (medium_.is_lost(offset, bytes)) throw Damage{offset, "media error"};
  }

  // The value of the sealed word at a trusted offset.
  std::uint64_t unseal(Offset offset) const {
    const std::uint64_t word = medium_.load(offset);
    if (!is_sealed(word)) throw Damage{offset, "bad pointer or state word"};
    return word & kValueMask;
  }

  InodeImage inode(Offset offset) const;
  // `index` is the root link of the index that the entry should belong to.
  EntryImage entry(Offset offset, Offset index) const;
  // The size of an xattr value, the data pages of a large one, and its bytes.
  std::uint32_t value_bytes(Offset offset) const;
  void for_each_value_page(Offset offset, absl::FunctionRef<void(Offset)> visit) const;
  std::string value(Offset offset) const;

 private:
  Medium& medium_;
  const PmSuperblock superblock_;
  const CofferId root_coffer_;
  const CofferId coffer_;
  const std::atomic<CofferId>* const owners_;
  const std::function<bool(std::uint32_t)> discover_;
  const Offset objects_begin_;
  const Offset objects_end_;
};

// False if no inode can have such attributes and xattrs. `xattr_bytes` must fit the area.
bool is_plausible(const PmTwin& twin);

// Calls `visit(name, value)` for each xattr in a twin. Returns false if they are malformed.
bool for_each_inline_xattr(const PmInlineXattrs& area, std::size_t used_bytes,
                           absl::FunctionRef<void(std::string_view, std::string_view)> visit);

}  // namespace pmfuse
