#include "format/checksum.h"

#include <isa-l/crc.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace pmfuse {

std::uint64_t superblock_checksum(const PmSuperblock& superblock) {
  return XXH3_64bits(&superblock, offsetof(PmSuperblock, checksum));
}

std::uint32_t twin_checksum(const PmTwin& twin, Offset inode, std::uint64_t generation,
                            std::uint64_t birth_time) {
  const std::array<std::uint64_t, 3> identity = {inode, generation, birth_time};
  std::uint64_t hash = XXH3_64bits(identity.data(), sizeof identity);
  hash = XXH3_64bits_withSeed(&twin.attributes, offsetof(PmAttributes, checksum), hash);
  if (twin.attributes.xattr_bytes != 0) {
    hash = XXH3_64bits_withSeed(twin.xattrs.data(), twin.attributes.xattr_bytes, hash);
  }
  return static_cast<std::uint32_t>(hash);
}

std::uint64_t name_key(std::string_view name, std::uint64_t hash_seed, Offset index) {
  return XXH3_64bits_withSeed(name.data(), name.size(), hash_seed + index) >> (64 - kKeyBits);
}

std::uint32_t value_checksum(std::string_view value) {
  return static_cast<std::uint32_t>(XXH3_64bits(value.data(), value.size()));
}

std::uint64_t intent_checksum(std::span<const PmCommitWord> words) {
  return XXH3_64bits(words.data(), words.size_bytes());
}

std::uint32_t extend_crc(std::uint32_t crc, const std::byte* from, std::uint64_t bytes) {
  static constexpr std::array<std::byte, kPageBytes> kZeros{};
  // ISA-L only reads the bytes, though its declaration does not say so.
  auto* const first = const_cast<std::byte*>(from != nullptr ? from : kZeros.data());
  return crc32_iscsi(reinterpret_cast<unsigned char*>(first), static_cast<int>(bytes), crc);
}

std::uint32_t map_checksum(const std::byte* map, std::uint32_t extent) {
  return std::max(
      1U, static_cast<std::uint32_t>(XXH3_64bits_withSeed(map + 8, kPageBytes - 8, extent)));
}

}  // namespace pmfuse
