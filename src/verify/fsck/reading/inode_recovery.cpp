#include "verify/fsck/reading/inode_recovery.h"

#include <sys/stat.h>
#include <unistd.h>

#include <tuple>

#include "format/checksum.h"
#include "verify/fsck/reading/correction.h"

namespace pmfuse {
namespace {

using Source = RecoveredInode::Source;
using Twins = std::array<InodeImage, 2>;

bool can_read(const Pool& pool, Offset inode) {
  return pool.can_hold(inode, kInodeBytes) && !pool.medium().is_lost(inode, kInodeBytes);
}

InodeImage image_in(const Pool& pool, Offset inode, unsigned twin) {
  const auto* stored = reinterpret_cast<const PmInode*>(pool.medium().bytes_at(inode));
  return {generation_of(stored->selector), stored->birth_time, stored->twins[twin]};
}

bool is_sound(const InodeImage& image, Offset inode) {
  const PmAttributes& attributes = image.twin.attributes;
  return attributes.xattr_bytes <= sizeof(PmInlineXattrs) && image.generation < kGenerationEnd &&
         attributes.checksum ==
             twin_checksum(image.twin, inode, image.generation, image.birth_time) &&
         is_plausible(image.twin);
}

// Corrections that the checksum confirms.

bool correct_one_byte(InodeImage& image, Offset inode) {
  // The search takes half a millisecond, which is too long for each of a million wiped slots.
  const PmAttributes& attributes = image.twin.attributes;
  const std::array oddities = {image.generation == 0 || image.generation >= kGenerationEnd,
                               (attributes.mode & S_IFMT) == 0,
                               attributes.link_count == 0,
                               attributes.xattr_bytes > sizeof(PmInlineXattrs),
                               attributes.size_bytes > kFileBytesMax,
                               attributes.page_count > kFileBytesMax / kPageBytes};
  if (std::ranges::count(oddities, true) > 1) return false;

  static_assert(std::has_unique_object_representations_v<InodeImage>);
  const std::size_t checked =
      std::min(sizeof image, sizeof image - sizeof(PmInlineXattrs) + attributes.xattr_bytes);
  // The generation is searched as it is stored, two bits up in the selector.
  InodeImage stored = image;
  stored.generation = selector_word(image.generation, 0);
  const auto unpacked = [&] {
    return InodeImage{generation_of(stored.generation), stored.birth_time, stored.twin};
  };
  const auto is_right = [&] {
    return twin_of(stored.generation) == 0 && is_sound(unpacked(), inode);
  };
  if (!correct_byte(std::as_writable_bytes(std::span(&stored, 1)).first(checked), is_right))
    return false;
  image = unpacked();
  return true;
}

// Most of an inode's times equal another of them, or one in the other twin.
bool correct_times(InodeImage& image, const PmAttributes& other, Offset inode) {
  InodeImage trial = image;
  PmAttributes& own = trial.twin.attributes;
  const std::array times = {trial.birth_time,  own.access_time,   own.modify_time,  own.change_time,
                            other.access_time, other.modify_time, other.change_time};
  const auto try_each = [&](std::uint64_t& field, absl::FunctionRef<bool()> then) {
    return std::ranges::any_of(times, [&](std::uint64_t time) {
      field = time;
      return then();
    });
  };
  const auto accept = [&] {
    if (!is_sound(trial, inode)) return false;
    image = trial;
    return true;
  };
  if (try_each(trial.birth_time, accept)) return true;
  trial.birth_time = image.birth_time;
  return try_each(own.access_time, [&] {
    return try_each(own.modify_time, [&] { return try_each(own.change_time, accept); });
  });
}

// Guesses.

bool gives_same_access(const PmTwin& one, const PmTwin& other) {
  const PmAttributes& a = one.attributes;
  const PmAttributes& b = other.attributes;
  return std::tie(a.mode, a.uid, a.gid, a.xattr_bytes) ==
             std::tie(b.mode, b.uid, b.gid, b.xattr_bytes) &&
         std::memcmp(&one.xattrs, &other.xattrs, a.xattr_bytes) == 0;
}

// `other_mode` is what else the mode may have been. Unless `keeps_owner`, the inode goes to whoever
// runs the repair: an old owner may have given it away, and a wrong size uncovers others' old
// bytes.
RecoveredInode private_guess(InodeImage image, unsigned twin, std::uint16_t other_mode,
                             bool keeps_owner) {
  PmAttributes& attributes = image.twin.attributes;
  if (!keeps_owner) attributes.uid = geteuid();
  if (!S_ISLNK(attributes.mode)) attributes.mode &= other_mode | S_IFMT;
  make_private(attributes);

  // The other namespaces hold ACLs, capabilities and labels.
  std::string kept;
  for_each_inline_xattr(image.twin.xattrs, attributes.xattr_bytes,
                        [&](std::string_view name, std::string_view value) {
                          if (name.starts_with("user."))
                            kept.append(name.data() - 2, 2 + name.size() + value.size());
                        });
  std::memcpy(image.twin.xattrs.data(), kept.data(), kept.size());
  attributes.xattr_bytes = static_cast<std::uint8_t>(kept.size());
  return {image, twin, Source::kGuessed};
}

// The clock is coarse, so twins often have the same time. Then the larger file loses less.
auto recency(const InodeImage& image) {
  const PmAttributes& attributes = image.twin.attributes;
  return std::tuple(attributes.change_time, attributes.size_bytes, attributes.link_count,
                    attributes.access_time);
}

// The selector's lowest byte has the choice of twin and six bits of the generation. If that byte is
// the damaged one, the choice means nothing, even if it looks valid.
//
// Every inode writes its first twin, so the first twin's checksum confirms a generation. The second
// may still be what an earlier inode left there, with another owner, and is sound under that
// inode's generation.
std::optional<RecoveredInode> recover_from_bad_selector(Twins twins, Offset inode,
                                                        bool has_choice) {
  constexpr std::uint64_t kLowBits = 0x3f;
  const std::uint64_t stored = twins[0].generation;
  for (std::uint64_t change = has_choice ? 1 : 0; change <= kLowBits; ++change) {
    twins[0].generation = twins[1].generation = stored ^ change;
    if (!is_sound(twins[0], inode)) continue;
    if (!is_sound(twins[1], inode)) return RecoveredInode{twins[0], 0, Source::kCorrected};
    const unsigned newer = recency(twins[1]) > recency(twins[0]) ? 1 : 0;
    const PmTwin& older = twins[1 - newer].twin;
    if (older.attributes.change_time != twins[newer].twin.attributes.change_time ||
        gives_same_access(twins[newer].twin, older)) {
      return RecoveredInode{twins[newer], newer, Source::kOtherTwin};
    }
    return private_guess(twins[newer], newer, older.attributes.mode,
                         older.attributes.uid == twins[newer].twin.attributes.uid);
  }
  return std::nullopt;
}

// One more than the index of the last written page below a link, or 0.
std::uint64_t written_end(const Pool& pool, Offset link, unsigned height_max, int& budget) {
  const Pointer pointer = recover_link(pool, link).value_or(Pointer());
  const unsigned height = pointer.tag();
  if (height == 0 || height == kWholeTag || height == kSharedTag)
    return pool.can_hold_page(pointer, pointer.offset() / kPageBytes) ? 1 : 0;
  if (height > height_max || !pool.can_hold(pointer.offset(), sizeof(PmTreeNode)) || --budget < 0)
    return 0;
  for (std::uint64_t slot = PmTreeNode::kSlots; slot-- > 0;) {
    const std::uint64_t end =
        written_end(pool, slot_link_of(pointer.offset(), slot), height - 1, budget);
    if (end != 0) return (slot << (height - 1) * PmTreeNode::kBits) + end;
  }
  return 0;
}

// Gives a regular file a size that cuts off nothing that it holds.
void cover_content(const Pool& pool, Offset inode, PmAttributes& attributes, bool has_own_size) {
  if (recover_link(pool, root_link_of(inode)) != Pointer()) {
    int budget = 1 << 12;  // Damage can make a tree share its nodes.
    const std::uint64_t end = written_end(pool, root_link_of(inode), kTreeHeightMax, budget);
    if (end != 0) attributes.flags &= ~PmAttributes::kInlineData;
    const bool may_end_early = has_own_size && attributes.is_mapped();
    if (!may_end_early && pages_for(attributes.size_bytes) < end)
      attributes.size_bytes = end * kPageBytes;
  } else if (!has_own_size && attributes.size_bytes == 0) {
    const std::string_view area(
        reinterpret_cast<const char*>(pool.medium().bytes_at(inline_data_of(inode))),
        PmInode::kInlineBytes);
    attributes.size_bytes = area.find_last_not_of('\0') + 1;
    if (attributes.size_bytes != 0) attributes.flags |= PmAttributes::kInlineData;
  }
}

// For attributes that may have lost kChecked. The flag does no harm to a file that has no sums, but
// without it a repair would erase them, and damaged data would be served.
void keep_sums(const Pool& pool, PmAttributes& attributes) {
  if (pool.superblock().has(Feature::kChecksums) &&
      (S_ISREG(attributes.mode) || S_ISLNK(attributes.mode))) {
    attributes.feature_flags |= PmAttributes::kChecked;
  }
}

bool looks_like(const PmTwin& twin, std::uint16_t type) {
  return (twin.attributes.mode & S_IFMT) == type &&
         twin.attributes.xattr_bytes <= sizeof(PmInlineXattrs) && is_plausible(twin);
}

// The damaged twin is the only record of what has changed since the sound one was current.
RecoveredInode recover_from_other_twin(const Pool& pool, Offset inode, const Twins& twins,
                                       unsigned sound) {
  InodeImage image = twins[sound];
  PmAttributes& attributes = image.twin.attributes;
  const PmTwin& damaged = twins[1 - sound].twin;
  const PmAttributes& seen = damaged.attributes;
  // A twin that was never written holds what an earlier inode left.
  const bool is_usable =
      looks_like(damaged, attributes.mode & S_IFMT) &&
      std::max({seen.access_time, seen.modify_time, seen.change_time}) >= image.birth_time;
  if (S_ISREG(attributes.mode)) {
    if (is_usable) {
      attributes.size_bytes = seen.size_bytes;
      attributes.flags = seen.flags;
      attributes.feature_flags |= seen.feature_flags & PmAttributes::kMapped;
    }
    cover_content(pool, inode, attributes, is_usable);
  }
  if (!is_usable || seen.is_checked()) keep_sums(pool, attributes);
  const bool has_same_size = attributes.size_bytes == twins[sound].twin.attributes.size_bytes &&
                             attributes.size_bytes == seen.size_bytes;
  if (has_same_size && gives_same_access(image.twin, damaged))
    return {image, sound, Source::kOtherTwin};
  return private_guess(image, sound, seen.mode, has_same_size && seen.uid == attributes.uid);
}

}  // namespace

std::optional<RecoveredInode> read_inode(const Pool& pool, Offset inode) {
  if (!can_read(pool, inode)) return std::nullopt;
  const unsigned twin = twin_of(pool.medium().load(inode));
  if (twin > 1) return std::nullopt;
  const InodeImage image = image_in(pool, inode, twin);
  if (!is_sound(image, inode)) return std::nullopt;
  return RecoveredInode{image, twin, Source::kIntact};
}

std::optional<RecoveredInode> recover_inode(const Pool& pool, Offset inode) {
  if (auto intact = read_inode(pool, inode)) return intact;
  if (!can_read(pool, inode)) return std::nullopt;
  Twins twins = {image_in(pool, inode, 0), image_in(pool, inode, 1)};
  const unsigned current = twin_of(pool.medium().load(inode));
  if (auto found = recover_from_bad_selector(twins, inode, current <= 1)) return found;
  if (current > 1) return std::nullopt;

  const unsigned other = 1 - current;
  if (correct_times(twins[current], twins[other].twin.attributes, inode) ||
      correct_one_byte(twins[current], inode)) {
    return RecoveredInode{twins[current], current, Source::kCorrected};
  }
  if (!is_sound(twins[other], inode)) return std::nullopt;
  return recover_from_other_twin(pool, inode, twins, other);
}

std::optional<RecoveredInode> guess_inode(const Pool& pool, Offset inode, std::uint16_t type) {
  if (!can_read(pool, inode) || !is_sealed(read_word(pool, root_link_of(inode))))
    return std::nullopt;
  const Twins twins = {image_in(pool, inode, 0), image_in(pool, inode, 1)};
  unsigned current = twin_of(pool.medium().load(inode));
  if (current > 1) {
    const bool is_second_better =
        looks_like(twins[1].twin, type) &&
        (!looks_like(twins[0].twin, type) || recency(twins[1]) > recency(twins[0]));
    current = is_second_better ? 1 : 0;
  }
  InodeImage image = twins[current];
  const bool is_usable = looks_like(image.twin, type);
  if (!is_usable && type != S_IFREG) return std::nullopt;
  if (!is_usable) {
    image.twin = {{.mode = S_IFREG | S_IRUSR,
                   .link_count = 1,
                   .access_time = image.birth_time,
                   .modify_time = image.birth_time,
                   .change_time = image.birth_time}};
  }
  if (type == S_IFREG) cover_content(pool, inode, image.twin.attributes, is_usable);
  keep_sums(pool, image.twin.attributes);
  // A wild generation would use up the pool's, and a wrong one only makes file handles stale.
  if (image.generation >= (read_word(pool, generation_limit_at()) & kValueMask) ||
      image.generation >= kGenerationEnd) {
    image.generation = 1;
  }
  return private_guess(image, current, ALLPERMS, /*keeps_owner=*/false);
}

void make_private(PmAttributes& attributes) {
  if (!S_ISLNK(attributes.mode)) attributes.mode &= S_IFMT | S_IRWXU;
}

bool is_gate(const PmAttributes& attributes) {
  return S_ISDIR(attributes.mode) && (attributes.flags & PmAttributes::kMountPoint) != 0;
}

bool is_gate_to(const Pool& pool, Offset inode, CofferId id) {
  const std::optional<RecoveredInode> found = recover_inode(pool, inode);
  return found && is_gate(found->image.twin.attributes) &&
         found->image.twin.attributes.device == id;
}

}  // namespace pmfuse
