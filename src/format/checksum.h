// The format's hashes. Those of metadata are XXH3. Each of those for an object takes in where the
// object belongs, so a sound object in the wrong place fails too.
#pragma once

#include <span>
#include <string_view>

#include "format/objects.h"

namespace pmfuse {

std::uint64_t superblock_checksum(const PmSuperblock& superblock);

// Covers the attributes, the used part of the xattr area, and the inode's offset, generation and
// birth time. `attributes.xattr_bytes` must fit the area.
std::uint32_t twin_checksum(const PmTwin& twin, Offset inode, std::uint64_t generation,
                            std::uint64_t birth_time);

// The key of a name in the index whose root link is at `index`.
std::uint64_t name_key(std::string_view name, std::uint64_t hash_seed, Offset index);

std::uint32_t value_checksum(std::string_view value);

std::uint64_t intent_checksum(std::span<const PmCommitWord> words);

// CRC-32C, without the final inversion, for file data. Unlike a hash it can be carried on from the
// sum alone, so an append need not read the page again. At most a page; a null `from` is zeros.
std::uint32_t extend_crc(std::uint32_t crc, const std::byte* from, std::uint64_t bytes);

// Of all the words of a map but the first. Never 0.
std::uint32_t map_checksum(const std::byte* map, std::uint32_t extent);

}  // namespace pmfuse
