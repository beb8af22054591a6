#include "check/mend.h"

#include <sys/stat.h>

#include <tuple>

#include "format/checksum.h"

namespace pmfuse {
namespace {

using Source = RecoveredInode::Source;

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

bool mend_one_bit(InodeImage& image, Offset inode) {
  static_assert(std::has_unique_object_representations_v<InodeImage>);
  auto* bytes = reinterpret_cast<std::uint8_t*>(&image);
  for (std::size_t bit = 0; bit < sizeof image * 8; ++bit) {
    const auto mask = static_cast<std::uint8_t>(1U << bit % 8);
    bytes[bit / 8] ^= mask;
    if (is_sound(image, inode)) return true;
    bytes[bit / 8] ^= mask;
  }
  return false;
}

// The clock is coarse, so twins often have the same time. Then the larger file loses less.
auto recency(const InodeImage& image) {
  const PmAttributes& attributes = image.twin.attributes;
  return std::tuple(attributes.change_time, attributes.size_bytes, attributes.link_count);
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
  std::array images = {image_in(pool, inode, 0), image_in(pool, inode, 1)};
  unsigned first = twin_of(pool.medium().load(inode));
  if (first > 1) {
    first = recency(images[1]) > recency(images[0]) ? 1 : 0;
  } else if (mend_one_bit(images[first], inode)) {
    return RecoveredInode{images[first], first, Source::kMended};
  }
  for (const unsigned twin : {first, 1 - first}) {
    if (is_sound(images[twin], inode))
      return RecoveredInode{images[twin], twin, Source::kOtherTwin};
  }
  return std::nullopt;
}

std::optional<Pointer> recover_link(const Pool& pool, Offset link) {
  if (pool.medium().is_lost(link, sizeof(PmLink))) return std::nullopt;
  const std::optional<std::uint64_t> bits = mend_word(pool.medium().load(link));
  if (!bits) return std::nullopt;
  return Pointer(*bits);
}

std::optional<Offset> recover_gate(const Pool& pool, CofferId id) {
  return mend_word(read_word(pool, gate_link_at(id)));
}

bool is_gate(const PmAttributes& attributes) {
  return S_ISDIR(attributes.mode) && (attributes.flags & PmAttributes::kGate) != 0;
}

bool is_gate_to(const Pool& pool, Offset inode, CofferId id) {
  const std::optional<RecoveredInode> found = recover_inode(pool, inode);
  return found && is_gate(found->image.twin.attributes) &&
         found->image.twin.attributes.device == id;
}

}  // namespace pmfuse
