// Making a pool, and recognising one.
#pragma once

#include <optional>
#include <string>

#include "base/result.h"
#include "format/layout.h"

namespace pmfuse {

struct FormatOptions {
  std::string label;
  std::uint32_t root_uid = 0;
  std::uint32_t root_gid = 0;
  // Derives the UUID and the hash seed and sets all times to zero, so that a run can be replayed.
  std::optional<std::uint64_t> seed;
};

// Makes the whole medium an empty pool, whatever it held. A crash on the way leaves no superblock.
Outcome<> format_pool(Medium& medium, const FormatOptions& options);

struct FoundSuperblock {
  PmSuperblock superblock;
  bool primary_is_sound;
  bool backup_is_sound;
};

// Reads the superblock, or its backup if it is damaged. The errors are EMEDIUMTYPE (not a pool),
// EUCLEAN (both copies damaged), EPROTONOSUPPORT (a newer format) and ERANGE (truncated).
Outcome<FoundSuperblock> find_superblock(const Medium& medium);

constexpr Offset backup_superblock_at(std::uint64_t pool_bytes) { return pool_bytes - kPageBytes; }

std::string label_of(const PmSuperblock& superblock);
std::string uuid_of(const PmSuperblock& superblock);

}  // namespace pmfuse
