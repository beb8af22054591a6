// What files and directories are made of.
//
//   inode --root--> node --> node --> data page               a file: a radix tree by page index
//   inode --root--> node --> entry --next--> entry            a directory: a trie by name hash
//                              '--target--> inode
//   inode --xattrs--> (the same index) --target--> value
//
// Every arrow is a PmLink, the one place where the latest and the durable view differ.
#pragma once

#include "format/layout.h"

namespace pmfuse {

// An inode number. It stays the same for the life of the file, across mounts.
using Ino = Distinct<struct InoTag>;
inline constexpr Ino kRootIno = 1;

// A position in a file, in bytes.
using FilePosition = Distinct<struct FilePositionTag>;

// An inner node of a file tree or a name index.
struct PmTreeNode {
  static constexpr int kBits = 5;
  static constexpr std::uint64_t kSlots = 1 << kBits;
  std::array<PmLink, kSlots> slots;
};
static_assert(is_laid_out<PmTreeNode>(512));

inline constexpr unsigned kTreeHeightMax = 7;
inline constexpr std::uint64_t kFileBytesMax = kPageBytes << (kTreeHeightMax * PmTreeNode::kBits);
inline constexpr std::uint64_t kSymlinkBytesMax = kPageBytes - 1;
inline constexpr std::uint32_t kLinkCountMax = 0x7fffffff;

struct PmAttributes {
  // The content is in PmInode::inline_data, and the root is null. Past that area a file is a hole.
  static constexpr std::uint8_t kInlineData = 1;
  // A gate: an empty directory that stands for the root of another coffer, whose id is in `device`.
  static constexpr std::uint8_t kMountPoint = 2;
  // Two bits that choose the head for a file's data; zero counts as warm.
  static constexpr std::uint8_t kHot = 4;
  static constexpr std::uint8_t kWarm = 8;
  static constexpr std::uint8_t kCold = 12;
  static constexpr std::uint8_t kTemperature = 12;
  // The temperature is the value of the xattr user.pmfuse.temperature, which is stored nowhere
  // else.
  static constexpr std::uint8_t kHinted = 16;

  // In `feature_flags`: those of chattr(1), with Linux's values. They need Feature::kChattr.
  static constexpr unsigned kImmutable = 0x10;
  static constexpr unsigned kAppendOnly = 0x20;
  static constexpr unsigned kNoDump = 0x40;
  static constexpr unsigned kNoAtime = 0x80;
  static constexpr unsigned kChattrFlags = kImmutable | kAppendOnly | kNoDump | kNoAtime;
  // Also there: programs reach the file's pages by address (core/fs/mapped.h). Only such a file can
  // have written pages past its size, and their bytes mean nothing. It needs Feature::kProvisional.
  static constexpr unsigned kMapped = 1;

  // The content has checksums (core/fs/checksums.h). It needs Feature::kChecksums.
  static constexpr unsigned kChecked = 2;
  // The inode is part of a snapshot, and never changes; the top directory has both flags. They need
  // Feature::kClones.
  static constexpr unsigned kSnapshot = 4;
  static constexpr unsigned kSnapshotRoot = 8;

  constexpr bool is_checked() const { return (feature_flags & kChecked) != 0; }
  constexpr bool is_mapped() const { return (feature_flags & kMapped) != 0; }

  std::uint16_t mode;
  std::uint8_t flags;
  std::uint8_t xattr_bytes;  // How much of the twin's xattr area is used.
  std::uint32_t uid;
  std::uint32_t gid;
  std::uint32_t link_count;  // For a directory, 2 plus its subdirectories.
  // Bytes past the size in the last page, or in the inline area, mean nothing. Pages wholly past
  // it are unwritten. Zero for all but files and symlinks.
  std::uint64_t size_bytes;
  std::uint64_t page_count : 48;     // Data pages in the tree, written or not.
  std::uint64_t feature_flags : 16;  // Each is set only in a pool that has its Feature.
  std::uint64_t access_time;
  std::uint64_t modify_time;
  std::uint64_t change_time;
  std::uint32_t device;
  std::uint32_t checksum;  // See twin_checksum().
};
static_assert(is_laid_out<PmAttributes>(kLineBytes));

// Small xattrs, packed one after another: name length, value length (a byte each), name, value.
using PmInlineXattrs = std::array<std::uint8_t, kLineBytes>;

struct PmTwin {
  PmAttributes attributes;
  PmInlineXattrs xattrs;
};

// An inode never moves, and its number is its offset divided by its size. Its attributes change
// atomically: write the idle twin, fence, flip the selector.
struct PmInode {
  static constexpr std::uint64_t kInlineBytes = 192;

  std::uint64_t selector;  // See selector_word().
  std::uint64_t birth_time;
  PmLink root;    // The file tree or the directory index.
  PmLink xattrs;  // The index of the xattrs that are not inline.
  // For a directory. A coffer's root is its own parent. Otherwise it is null, and its latest word
  // may hold the PageSum of the inline data.
  PmLink parent;
  std::array<PmTwin, 2> twins;
  std::array<std::byte, kInlineBytes> inline_data;
};
static_assert(is_laid_out<PmInode>(kInodeBytes));
static_assert(offsetof(PmInode, twins) == kLineBytes);

constexpr Offset root_link_of(Offset inode) { return inode + offsetof(PmInode, root); }
constexpr Offset xattr_link_of(Offset inode) { return inode + offsetof(PmInode, xattrs); }
constexpr Offset parent_link_of(Offset inode) { return inode + offsetof(PmInode, parent); }
constexpr Offset inline_data_of(Offset inode) { return inode + offsetof(PmInode, inline_data); }
constexpr Offset twin_at(Offset inode, unsigned twin) {
  return inode + offsetof(PmInode, twins) + twin * sizeof(PmTwin);
}
constexpr Offset slot_link_of(Offset node, std::uint64_t slot) {
  return node + slot * sizeof(PmLink);
}

inline constexpr std::size_t kNameBytesMax = 255;
// Keys have 60 bits. Each level of an index takes the next five, from the top.
inline constexpr int kKeyBits = 60;
inline constexpr int kIndexDepthMax = kKeyBits / PmTreeNode::kBits;

// A name, in the smallest slot that holds entry_bytes(). Only its links ever change.
struct PmEntry {
  PmLink next;  // Keys rise strictly along a chain.
  PmLink target;
  std::uint64_t key;  // name_key(): the entry's place in the index, and the name's checksum.
  std::uint8_t name_bytes;
  std::array<char, 23> name;  // A longer name runs on into the next lines.
};
static_assert(is_laid_out<PmEntry>(kLineBytes));

constexpr std::uint64_t entry_bytes(std::size_t name_bytes) {
  return offsetof(PmEntry, name) + name_bytes;
}
constexpr Offset next_link_of(Offset entry) { return entry + offsetof(PmEntry, next); }
constexpr Offset target_link_of(Offset entry) { return entry + offsetof(PmEntry, target); }

inline constexpr std::size_t kXattrBytesMax = 64 << 10;

// The value of an xattr; it never changes. The header is followed by the bytes themselves, or, if
// they would not fit the largest slot, by the sealed offsets of the data pages that hold them.
struct PmValue {
  // In the maps, its pages belong to the inode from this index on, which lets fsck tell them from
  // file data in all but the largest files.
  static constexpr std::uint64_t kFirstPageIndex =
      (1 << kOwnerIndexBits) - kXattrBytesMax / kPageBytes;
  static constexpr std::uint64_t kInlineBytes = 504;

  std::uint32_t size_bytes;
  std::uint32_t checksum;  // value_checksum() of the bytes.
};
static_assert(is_laid_out<PmValue>(8));

constexpr std::uint64_t pages_for(std::uint64_t bytes) {
  return (bytes + kPageBytes - 1) / kPageBytes;
}
constexpr std::uint64_t value_page_count(std::uint64_t size_bytes) {
  return size_bytes <= PmValue::kInlineBytes ? 0 : pages_for(size_bytes);
}
constexpr std::uint64_t value_object_bytes(std::uint64_t size_bytes) {
  return sizeof(PmValue) +
         (size_bytes <= PmValue::kInlineBytes ? size_bytes : 8 * pages_for(size_bytes));
}

}  // namespace pmfuse
