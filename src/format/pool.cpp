#include "format/pool.h"

#include <sys/stat.h>

#include "format/checksum.h"

namespace pmfuse {
namespace {

// The largest size that an inode of this kind can have, or -1 if there is no such kind.
std::int64_t size_limit(const PmAttributes& attributes) {
  const bool is_inline = (attributes.flags & PmAttributes::kInlineData) != 0;
  switch (attributes.mode & S_IFMT) {
    case S_IFREG:
      return kFileBytesMax;
    case S_IFLNK:
      return is_inline ? PmInode::kInlineBytes : kSymlinkBytesMax;
    case S_IFDIR:
    case S_IFCHR:
    case S_IFBLK:
    case S_IFIFO:
    case S_IFSOCK:
      return is_inline ? -1 : 0;
    default:
      return -1;
  }
}

}  // namespace

bool is_plausible(const PmTwin& twin) {
  const PmAttributes& attributes = twin.attributes;
  const std::int64_t limit = size_limit(attributes);
  const bool is_gate = (attributes.flags & PmAttributes::kMountPoint) != 0;
  return limit >= 0 && (!is_gate || S_ISDIR(attributes.mode)) &&
         attributes.size_bytes <= static_cast<std::uint64_t>(limit) &&
         attributes.link_count <= kLinkCountMax &&
         for_each_inline_xattr(twin.xattrs, attributes.xattr_bytes,
                               [](std::string_view, std::string_view) {});
}

Pool::Pool(Medium& medium, const PmSuperblock& superblock, LiveSize size)
    : medium_(medium),
      superblock_(superblock),
      size_(size),
      root_coffer_(root_coffer_of(superblock)),
      coffer_(root_coffer_),
      discover_([table = table_](std::uint32_t extent) { return !table.is_pool_extent(extent); }) {}

Pool::Pool(const Pool& whole, CofferId coffer, const std::atomic<CofferId>* owners,
           std::function<bool(std::uint32_t)> discover)
    : medium_(whole.medium_),
      superblock_(whole.superblock_),
      size_(whole.size_),
      root_coffer_(whole.root_coffer_),
      coffer_(coffer),
      owners_(owners, whole.extent_limit()),
      discover_(std::move(discover)) {}

void Pool::throw_lost_content(Offset inode, Offset from) const {
  if (from - inode < kInodeBytes) throw Damage{inode, "media error"};
  Offset page = from / kPageBytes * kPageBytes;
  while (!medium_.is_lost(page, kPageBytes)) page += kPageBytes;
  throw LostData(page, inode);
}

bool Pool::is_link_of_child(const PmCommitWord& word) const {
  const CofferId child = extent_of(word.offset());
  if (word.offset() != gate_link_at(child) || word.link_count() != 1 || child <= root_coffer_ ||
      child >= extent_count()) {
    return false;
  }
  check_readable(owner_word_at(child), 8);
  return medium_.load(owner_word_at(child)) == seal(child);
}

InodeImage Pool::inode(Offset offset) const {
  const std::uint64_t selector = medium_.load(checked(offset, kInodeBytes));
  if (twin_of(selector) > 1) throw Damage{offset, "bad inode selector"};
  InodeImage image{generation_of(selector), medium_.load(offset + offsetof(PmInode, birth_time))};
  const Offset twin = twin_at(offset, twin_of(selector));
  PmAttributes& attributes = image.twin.attributes;
  std::memcpy(&attributes, medium_.bytes_at(twin), sizeof attributes);
  if (attributes.xattr_bytes > sizeof(PmInlineXattrs))
    throw Damage{offset, "bad inode xattr length"};
  std::memcpy(image.twin.xattrs.data(), medium_.bytes_at(twin + offsetof(PmTwin, xattrs)),
              attributes.xattr_bytes);
  if (attributes.checksum !=
      twin_checksum(image.twin, offset, image.generation, image.birth_time)) {
    throw Damage{offset, "bad inode checksum"};
  }
  if (!is_plausible(image.twin)) throw Damage{offset, "impossible inode attributes"};
  return image;
}

EntryImage Pool::entry(Offset offset, Offset index) const {
  const auto* entry =
      reinterpret_cast<const PmEntry*>(medium_.bytes_at(checked(offset, kLineBytes)));
  const std::size_t name_bytes = entry->name_bytes;
  if (name_bytes > entry->name.size())
    checked(offset, slot_bytes(lines_for(entry_bytes(name_bytes))));
  const EntryImage image{
      entry->key,
      {reinterpret_cast<const char*>(medium_.bytes_at(offset + offsetof(PmEntry, name))),
       name_bytes}};
  if (name_bytes == 0 || image.key != name_key(image.name, superblock_.hash_seed, index)) {
    throw Damage{offset, "bad name checksum"};
  }
  return image;
}

std::uint32_t Pool::value_bytes(Offset offset) const {
  const std::uint32_t size_bytes =
      reinterpret_cast<const PmValue*>(medium_.bytes_at(checked(offset, kLineBytes)))->size_bytes;
  if (size_bytes > kXattrBytesMax) throw Damage{offset, "bad xattr size"};
  checked(offset, slot_bytes(lines_for(value_object_bytes(size_bytes))));
  return size_bytes;
}

void Pool::for_each_value_page(Offset offset, absl::FunctionRef<void(Offset)> visit) const {
  const std::uint64_t count = value_page_count(value_bytes(offset));
  for (std::uint64_t i = 0; i < count; ++i)
    visit(checked(unseal(offset + sizeof(PmValue) + 8 * i), kPageBytes));
}

std::string Pool::value(Offset offset) const {
  std::string value(value_bytes(offset), '\0');
  if (value_page_count(value.size()) == 0)
    medium_.read(value.data(), offset + sizeof(PmValue), value.size());
  std::size_t done = 0;
  for_each_value_page(offset, [&](Offset page) {
    const std::size_t bytes = std::min<std::size_t>(kPageBytes, value.size() - done);
    medium_.read(value.data() + done, page, bytes);
    done += bytes;
  });
  if (value_checksum(value) !=
      reinterpret_cast<const PmValue*>(medium_.bytes_at(offset))->checksum) {
    throw Damage{offset, "bad xattr checksum"};
  }
  return value;
}

bool for_each_inline_xattr(const PmInlineXattrs& area, std::size_t used_bytes,
                           absl::FunctionRef<void(std::string_view, std::string_view)> visit) {
  std::string_view rest(reinterpret_cast<const char*>(area.data()), used_bytes);
  while (rest.size() >= 2) {
    const std::size_t name_bytes = static_cast<std::uint8_t>(rest[0]);
    const std::size_t value_bytes = static_cast<std::uint8_t>(rest[1]);
    if (name_bytes == 0 || 2 + name_bytes + value_bytes > rest.size()) return false;
    visit(rest.substr(2, name_bytes), rest.substr(2 + name_bytes, value_bytes));
    rest.remove_prefix(2 + name_bytes + value_bytes);
  }
  return rest.empty();
}

}  // namespace pmfuse
