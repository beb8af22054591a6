// Where things are in a pool, and how space is accounted for. All numbers are little-endian.
//
//   extent 0 (more if the table needs it)   each coffer's home extent            any other extent
//   +------------+-------+--------------+   +-----+--------+---------+-------+   +-----+---------+
//   | superblock | state | extent table |   | map | coffer | intents | pages |   | map | pages   |
//   +------------+-------+--------------+   +-----+--------+---------+-------+   +-----+---------+
//
// The pool's last page is the backup superblock; its map word stays zero. A whole extent has no
// map: see kWholeExtent. A pool that has grown may have more of the table further on: see
// TableLayout.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "format/words.h"

namespace pmfuse {

static_assert(std::endian::native == std::endian::little);

// True of a struct of that size with no hidden padding.
template <class T>
consteval bool is_laid_out(std::size_t bytes) {
  return sizeof(T) == bytes && std::has_unique_object_representations_v<T>;
}

inline constexpr std::uint32_t kFormatVersion = 1;
inline constexpr std::array<char, 8> kMagic = {'P', 'M', 'F', 'U', 'S', 'E', '\r', '\n'};
// A build mounts a pool with compatible features that it does not know, and refuses one with
// unknown incompatible features.
inline constexpr std::uint64_t kKnownCompatibleFeatures = 0;

// The incompatible features. Each is turned on before its first use.
enum class Feature : std::uint64_t {
  kChattr = 1,  // An inode may have PmAttributes::kChattrFlags.
  // A file may have provisional pages, or PmAttributes::kMapped. Off again once every coffer is
  // clean.
  kProvisional = 2,
  kWholeExtents = 4,  // Off again at an unmount that finds none.
  kChecksums = 8,     // An inode may have PmAttributes::kChecked, and a map a checksum.
  kClones = 16,       // Pages may be shared, and inodes may be part of a snapshot.
  kSplitTable = 32,   // The pool has outgrown the first part of its extent table.
  kDissolving = 64,   // A coffer may be half dissolved (dissolve.h). Off again when that is done.
};
inline constexpr auto kKnownIncompatibleFeatures =
    static_cast<std::uint64_t>(Feature::kChattr) |
    static_cast<std::uint64_t>(Feature::kDissolving) |
    static_cast<std::uint64_t>(Feature::kProvisional) |
    static_cast<std::uint64_t>(Feature::kWholeExtents) |
    static_cast<std::uint64_t>(Feature::kChecksums) | static_cast<std::uint64_t>(Feature::kClones) |
    static_cast<std::uint64_t>(Feature::kSplitTable);

inline constexpr std::uint64_t kPoolBytesMin = 2 * kExtentBytes;
inline constexpr std::uint64_t kPoolBytesMax = 1ULL << kValueBits;
inline constexpr std::uint64_t kPagesPerExtent = kExtentBytes / kPageBytes;

// Written by mkfs, and changed only by the updates of superblock.h.
struct PmSuperblock {
  constexpr bool has(Feature feature) const {
    return (incompatible_features & static_cast<std::uint64_t>(feature)) != 0;
  }

  std::array<char, 8> magic;
  std::uint32_t version;
  std::uint32_t reserved;
  std::uint64_t compatible_features;
  std::uint64_t incompatible_features;
  std::uint64_t size_bytes;  // A multiple of kExtentBytes.
  std::uint64_t hash_seed;
  std::array<std::uint8_t, 16> uuid;
  std::array<char, 64> label;  // Padded with NUL.
  std::uint64_t created_time;
  std::uint64_t sequence;     // Zero until the first update, and then the sealed count of them.
  std::uint64_t root_coffer;  // With Feature::kSplitTable. Otherwise it follows from the size.
  std::array<std::uint64_t, 12> spare;
  std::uint64_t checksum;  // Of all the bytes before it.
};
static_assert(is_laid_out<PmSuperblock>(256));

struct PmPoolState {
  std::uint64_t generation_limit;  // Sealed. No inode has had this generation or a later one.
  std::uint64_t device_hash;       // The hardware on which the next word was read, or 0.
  std::uint64_t unsafe_shutdowns;
};
static_assert(is_laid_out<PmPoolState>(24));

// No generation, and no limit, is beyond this. So a word of all ones, or of garbage, is not
// taken for a selector.
inline constexpr std::uint64_t kGenerationEnd = 1ULL << (kValueBits - 2);

inline constexpr Offset kPoolStateOffset = kPageBytes;
inline constexpr Offset kExtentTableOffset = 2 * kPageBytes;
constexpr Offset generation_limit_at() {
  return kPoolStateOffset + offsetof(PmPoolState, generation_limit);
}

// The extent table has a sealed word for each extent: its owner. A coffer's id is the index of its
// home extent, which it owns from before it has any other until after it has none.
using CofferId = std::uint32_t;
inline constexpr CofferId kFreeExtent = 0xffffffff;
inline constexpr CofferId kPoolExtent = 0xfffffffe;

// Added to the owner of a whole extent: one that has no map, and holds 2 MiB of one file, each page
// at the same place as in the file. Hardware can map that as one huge page. It is allocated as a
// unit, by its word in the table, and is in use for as long as the file points to any page of it.
inline constexpr CofferId kWholeExtent = 1U << 30;
constexpr bool names_whole_extent(std::uint64_t owner) { return owner / kWholeExtent == 1; }
constexpr CofferId coffer_named_by(CofferId owner) {
  return names_whole_extent(owner) ? owner - kWholeExtent : owner;
}

constexpr std::uint32_t extent_of(Offset offset) {
  return static_cast<std::uint32_t>(offset / kExtentBytes);
}
constexpr std::uint64_t extents_for(std::uint64_t bytes) {
  return (bytes + kExtentBytes - 1) / kExtentBytes;
}

// The table starts with a part that mkfs sizes, which may use all the room up to the root coffer.
constexpr Offset first_table_word_at(std::uint64_t extent) {
  return kExtentTableOffset + extent * 8;
}
// For a pool that mkfs makes with that size.
constexpr CofferId root_coffer_of(std::uint64_t pool_bytes) {
  return static_cast<CofferId>(extents_for(first_table_word_at(pool_bytes / kExtentBytes)));
}
constexpr CofferId root_coffer_of(const PmSuperblock& superblock) {
  return superblock.has(Feature::kSplitTable) ? static_cast<CofferId>(superblock.root_coffer)
                                              : root_coffer_of(superblock.size_bytes);
}

// Where the table's words are. The extents for which the first part has no room come in groups, and
// the first extent of each group holds the group's words. So growing a pool moves nothing.
class TableLayout {
 public:
  // The words leave their extent's last page free, since that may be the backup superblock.
  static constexpr std::uint64_t kGroupExtents = (kExtentBytes - kPageBytes) / 8;

  constexpr explicit TableLayout(CofferId root)
      : root_(root), first_group_((root * kExtentBytes - kExtentTableOffset) / 8) {}

  constexpr Offset word_at(std::uint64_t extent) const {
    if (extent < first_group_) return first_table_word_at(extent);
    return (extent - place_in_group(extent)) * kExtentBytes + place_in_group(extent) * 8;
  }
  // True of the extents whose word is kPoolExtent.
  constexpr bool is_pool_extent(std::uint64_t extent) const {
    return extent < first_group_ ? extent < root_ : place_in_group(extent) == 0;
  }
  // How many of that many extents are left for coffers.
  constexpr std::uint64_t usable_of(std::uint64_t extents) const {
    const std::uint64_t grouped = extents - std::min(extents, first_group_);
    return extents - root_ - (grouped + kGroupExtents - 1) / kGroupExtents;
  }
  // Calls `visit(offset, bytes)` for each run of the words of the extents from `first` to `end`.
  template <class Visit>
  void for_each_run(std::uint64_t first, std::uint64_t end, const Visit& visit) const {
    while (first < end) {
      const std::uint64_t in_part =
          first < first_group_ ? first_group_ - first : kGroupExtents - place_in_group(first);
      const std::uint64_t count = std::min(in_part, end - first);
      visit(word_at(first), count * 8);
      first += count;
    }
  }

 private:
  constexpr std::uint64_t place_in_group(std::uint64_t extent) const {
    return (extent - first_group_) % kGroupExtents;
  }

  CofferId root_;
  std::uint64_t first_group_;
};

// The first page of an owned extent is its map: one word for each page, a kind in the top four
// bits and a detail below. The map of a free extent means nothing.
enum class PageKind : std::uint8_t {
  kFree = 0,
  kReserved = 1,  // The coffer's header and intent slots.
  kData = 2,      // Detail: the owning inode and the low bits of the page's index in it.
  // Pages cut into equal slots. Detail: a bit for each allocated slot, of which there is at least
  // one.
  kInodes = 3,
  kLines1 = 4,
  kLines2 = 5,
  kLines4 = 6,
  kLines8 = 7,
  kShared = 8,  // Data, with no owner. Detail: see shared_word().
  kMap = 15,  // The map itself. Detail: the coffer's id, which lets fsck rebuild the extent table.
};

inline constexpr int kDetailBits = 60;
inline constexpr std::uint64_t kInodeBytes = 512;

constexpr std::uint64_t map_word(PageKind kind, std::uint64_t detail = 0) {
  return std::uint64_t{static_cast<std::uint8_t>(kind)} << kDetailBits | detail;
}
constexpr PageKind kind_of(std::uint64_t word) {
  return static_cast<PageKind>(word >> kDetailBits);
}
constexpr std::uint64_t detail_of(std::uint64_t word) { return word & ((1ULL << kDetailBits) - 1); }
// Where the map word is for the page that holds `offset`.
constexpr Offset map_word_at(Offset offset) {
  return offset / kExtentBytes * kExtentBytes + offset % kExtentBytes / kPageBytes * 8;
}

// The detail of a data page. Consecutive pages of a file need not have consecutive details, since
// the index wraps.
inline constexpr int kOwnerIndexBits = 23;
constexpr std::uint64_t data_detail(Offset inode, std::uint64_t page_index) {
  return inode / kInodeBytes << kOwnerIndexBits | page_index % (1ULL << kOwnerIndexBits);
}
constexpr Offset owner_of(std::uint64_t detail) {
  return (detail >> kOwnerIndexBits) * kInodeBytes;
}

// The word of a data page to which up to `count` links point. The count is stored twice, the second
// time inverted, since a count that is too low would let one file change or free another's page.
inline constexpr std::uint64_t kShareCountMax = 0xffff;
constexpr std::uint64_t shared_word(std::uint64_t count) {
  return map_word(PageKind::kShared, (count ^ kShareCountMax) << 16 | count);
}
// How many links a map word allows its page: 0 unless it is a sound word for data.
constexpr std::uint64_t share_count_of(std::uint64_t word) {
  if (kind_of(word) == PageKind::kData) return 1;
  return word == shared_word(word & kShareCountMax) ? word & kShareCountMax : 0;
}
constexpr bool holds_data(PageKind kind) {
  return kind == PageKind::kData || kind == PageKind::kShared;
}

// While a coffer with checksums is clean, the first word of a map also has a checksum of the other
// words (core/alloc/maps.h), above the coffer's id. Zero there is none.
inline constexpr int kMapSumShift = 28;
inline constexpr std::uint64_t kMapSumMask = 0xffffffffULL << kMapSumShift;
constexpr std::uint64_t without_map_sum(std::uint64_t first_word) {
  return first_word & ~kMapSumMask;
}

constexpr bool has_slots(PageKind kind) {
  return kind >= PageKind::kInodes && kind <= PageKind::kLines8;
}
constexpr std::uint64_t slot_bytes(PageKind kind) {
  if (kind == PageKind::kInodes) return kInodeBytes;
  return kLineBytes << (static_cast<int>(kind) - static_cast<int>(PageKind::kLines1));
}
// The bits of all a page's slots. A page of one-line slots uses only 60 of its 64, since four
// bits of its map word hold the kind.
constexpr std::uint64_t all_slots(PageKind kind) {
  return (1ULL << std::min<std::uint64_t>(kPageBytes / slot_bytes(kind), kDetailBits)) - 1;
}
constexpr std::uint64_t slot_bit(PageKind kind, Offset offset) {
  return 1ULL << (offset % kPageBytes >> std::countr_zero(slot_bytes(kind)));
}
// The kind of slot for an object of 1 to 512 bytes.
constexpr PageKind lines_for(std::uint64_t bytes) {
  return static_cast<PageKind>(static_cast<int>(PageKind::kLines1) +
                               std::bit_width((bytes - 1) / kLineBytes));
}

// Both words share a cache line. Operations store the latest word and the persister stores the
// durable one, so neither waits for the other.
struct PmLink {
  std::uint64_t durable = seal(0);  // A sealed Pointer.
  std::uint64_t latest = 0;  // A Pointer and an epoch. In any other epoch the durable word counts.
};
static_assert(is_laid_out<PmLink>(16));
constexpr Offset latest_word_at(Offset link) { return link + offsetof(PmLink, latest); }

enum class CofferMode : std::uint8_t {
  kAsync = 0,
  kSync = 1,    // Each operation is durable before it returns.
  kDirect = 2,  // Sync, and open to direct clients. It holds no other coffer.
};

// A coffer's header. All its words are sealed.
struct PmCoffer {
  std::uint64_t epoch = seal(0);  // Of the last writable mount.
  // Zero after a clean unmount. Otherwise the oldest epoch that may have left leaked space or
  // latest pointers that differ from their durable ones.
  std::uint64_t unclean_since = seal(0);
  std::uint64_t damaged = seal(0);  // 1 once a mount has met damage, until fsck has repaired it.
  std::uint64_t quota_extents = seal(0);  // The most that it may own, or 0 for no limit.
  std::uint64_t mode = seal(0);           // A CofferMode.
  // Those of the pool's features that are chosen for each coffer: kChecksums if new files get them,
  // and kClones once pages have been shared here.
  std::uint64_t features = seal(0);
  // The inode that stands for the coffer in its parent (PmAttributes::kMountPoint); only the
  // durable word is used. It changes in the same intent as the gate's name. Null in the root
  // coffer. Any other coffer with a null gate is half made or half deleted, and its extents are to
  // be freed.
  PmLink gate;
};
static_assert(is_laid_out<PmCoffer>(kLineBytes));

// One change to the durable view: a word, or a run of links.
struct PmCommitWord {
  // The offset in the low 46 bits, and above it a count. A count of 0 stores `value` as it is.
  // Otherwise that many consecutive links get the run of pointers that starts with `value`.
  std::uint64_t target;
  std::uint64_t value;

  constexpr Offset offset() const { return target & kValueMask; }
  constexpr std::uint64_t link_count() const { return target >> kValueBits; }
};

// A slot for the commit words that one thread is storing.
struct PmIntent {
  static constexpr std::uint64_t kWordsMax = 255;
  enum State : std::uint64_t {
    kIdle = 0,
    // A note to a successor, should this process be killed: each word's `value` bytes at its
    // offset may be visible but not yet durable. It is never flushed and never replayed.
    kNoted = 1,
    kCommitted = 2,  // If the checksum matches, the words are committed, and mount stores them.
  };

  std::uint64_t header;    // The state, and above its 8 bits the number of words.
  std::uint64_t checksum;  // Of the words, if committed.
  std::array<PmCommitWord, kWordsMax> words;
};
static_assert(is_laid_out<PmIntent>(kPageBytes));

inline constexpr std::uint64_t kIntentSlotCount = 32;

constexpr Offset coffer_at(CofferId id) { return id * kExtentBytes + kPageBytes; }
constexpr Offset epoch_at(CofferId id) { return coffer_at(id) + offsetof(PmCoffer, epoch); }
constexpr Offset unclean_since_at(CofferId id) {
  return coffer_at(id) + offsetof(PmCoffer, unclean_since);
}
constexpr Offset damaged_mark_at(CofferId id) {
  return coffer_at(id) + offsetof(PmCoffer, damaged);
}
constexpr Offset quota_at(CofferId id) { return coffer_at(id) + offsetof(PmCoffer, quota_extents); }
constexpr Offset mode_at(CofferId id) { return coffer_at(id) + offsetof(PmCoffer, mode); }
constexpr Offset features_at(CofferId id) { return coffer_at(id) + offsetof(PmCoffer, features); }
constexpr Offset gate_link_at(CofferId id) { return coffer_at(id) + offsetof(PmCoffer, gate); }
constexpr Offset intent_at(CofferId id, std::uint64_t slot) {
  return coffer_at(id) + (1 + slot) * kPageBytes;
}
// A coffer's root directory is the first inode of the page after the intent slots.
constexpr Offset root_inode_at(CofferId id) { return intent_at(id, kIntentSlotCount); }

}  // namespace pmfuse
