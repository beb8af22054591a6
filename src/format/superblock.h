// Making a pool, recognising one, updating its superblocks, and growing it.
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
  bool checksums = true;  // Of the root coffer's file data.
  std::uint64_t bytes_max =
      kPoolBytesMax;  // For tests: leaves the rest of the medium to grow into.
};

// Makes the whole medium an empty pool, whatever it held. A crash on the way leaves no superblock.
Outcome<> format_pool(Medium& medium, const FormatOptions& options);

struct FoundSuperblock {
  PmSuperblock superblock;
  bool primary_is_sound;
  bool backup_is_sound;
  // An update has begun and not ended. The copies may differ and one may be torn, but that is no
  // damage, so both count as sound.
  bool is_in_update = false;
};

// Reads the superblock, or its backup if it is damaged. The errors are EMEDIUMTYPE (not a pool),
// EUCLEAN (both copies damaged), EPROTONOSUPPORT (a newer format) and ERANGE (truncated).
Outcome<FoundSuperblock> find_superblock(const Medium& medium);

// Completes an update that a crash has cut short, if `found` shows one, and erases the backup of
// a growth that was never committed. Gives EIO if it cannot.
Result<> finish_superblock_update(Medium& medium, const FoundSuperblock& found);

// Returns once the feature is durable in both superblocks, so that no older build can meet what the
// caller stores next. EUCLEAN if a copy is damaged: the update would put the other at risk.
Result<> enable_feature(Medium& medium, Feature feature);
// The reverse, once nothing in the pool uses the feature.
Result<> disable_feature(Medium& medium, Feature feature);

// Says why the pool cannot grow, whatever room there is.
Outcome<> check_can_grow(const FoundSuperblock& found);
// Makes the pool that large, durably, unless it is already. A crash leaves the old size or the new.
// The pool may be in use or need recovery: of its old space only the superblocks and the table's
// spare room change. `bytes` is whole extents, all of which the medium has.
Outcome<> grow_pool(Medium& medium, std::uint64_t bytes);

// The largest pool that fits.
constexpr std::uint64_t pool_bytes_in(std::uint64_t medium_bytes) {
  return std::min(medium_bytes, kPoolBytesMax) / kExtentBytes * kExtentBytes;
}
constexpr Offset backup_superblock_at(std::uint64_t pool_bytes) { return pool_bytes - kPageBytes; }

std::string label_of(const PmSuperblock& superblock);
std::string uuid_of(const PmSuperblock& superblock);

}  // namespace pmfuse
