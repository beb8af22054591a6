#include "format/superblock.h"

#include <sys/stat.h>

#include <ctime>
#include <mutex>
#include <random>

#include <fmt/format.h>

#include "base/check.h"
#include "base/log.h"
#include "format/checksum.h"
#include "format/home.h"

namespace pmfuse {
namespace {

PmSuperblock new_superblock(std::uint64_t size_bytes, const FormatOptions& options) {
  std::random_device entropy;
  std::mt19937_64 seeded(options.seed.value_or(0));
  const auto random = [&]() -> std::uint64_t {
    return options.seed ? seeded() : std::uint64_t{entropy()} << 32 | entropy();
  };
  PmSuperblock superblock{
      .magic = kMagic, .version = kFormatVersion, .size_bytes = size_bytes, .hash_seed = random()};
  for (std::uint8_t& byte : superblock.uuid) byte = static_cast<std::uint8_t>(random());
  superblock.uuid[6] = (superblock.uuid[6] & 0x0f) | 0x40;  // A version 4 UUID.
  superblock.uuid[8] = (superblock.uuid[8] & 0x3f) | 0x80;
  options.label.copy(superblock.label.data(), superblock.label.size());
  if (options.checksums)
    superblock.incompatible_features = static_cast<std::uint64_t>(Feature::kChecksums);
  superblock.created_time = pack_time({options.seed ? 0 : std::time(nullptr)});
  superblock.checksum = superblock_checksum(superblock);
  return superblock;
}

// Everything but the superblocks.
void write_body(Medium& medium, const PmSuperblock& superblock, const FormatOptions& options) {
  const std::uint64_t extents = superblock.size_bytes / kExtentBytes;
  const CofferId coffer = root_coffer_of(superblock);
  medium.zero(kPoolStateOffset, kPageBytes);
  medium.store(generation_limit_at(), seal(2));
  for (std::uint64_t extent = 0; extent < extents; ++extent) {
    const CofferId owner = extent == coffer ? coffer : kFreeExtent;
    medium.store(first_table_word_at(extent), seal(extent < coffer ? kPoolExtent : owner));
  }
  medium.flush(FlushSite::kFormat, kPoolStateOffset,
               first_table_word_at(extents) - kPoolStateOffset);

  const std::uint64_t now = superblock.created_time;
  write_home(medium, FlushSite::kFormat, coffer,
             {.features = seal(superblock.incompatible_features)},
             {.mode = S_IFDIR | 0755,
              .uid = options.root_uid,
              .gid = options.root_gid,
              .link_count = 2,
              .access_time = now,
              .modify_time = now,
              .change_time = now},
             1);
}

// Zeros unless the medium holds readable bytes there.
PmSuperblock read_copy(const Medium& medium, Offset offset) {
  PmSuperblock copy{};
  if (offset + sizeof copy > medium.size_bytes() || medium.is_lost(offset, sizeof copy))
    return copy;
  medium.read(&copy, offset, sizeof copy);
  return copy;
}

bool is_sound(const PmSuperblock& copy) {
  return copy.magic == kMagic && copy.checksum == superblock_checksum(copy) &&
         copy.size_bytes % kExtentBytes == 0 && copy.size_bytes >= kPoolBytesMin &&
         copy.size_bytes <= kPoolBytesMax &&
         (!copy.has(Feature::kSplitTable) ||
          (copy.root_coffer != 0 && copy.root_coffer < root_coffer_of(copy.size_bytes)));
}

std::uint64_t usable_bytes(const Medium& medium) { return pool_bytes_in(medium.size_bytes()); }

Outcome<> check_supported(const PmSuperblock& superblock) {
  if (superblock.version > kFormatVersion) {
    return problem(EPROTONOSUPPORT,
                   fmt::format("the pool has a newer format, version {}, and this build reads "
                               "up to version {}; upgrade pmfuse",
                               superblock.version, kFormatVersion));
  }
  const std::uint64_t unknown = superblock.incompatible_features & ~kKnownIncompatibleFeatures;
  if (unknown != 0) {
    return problem(
        EPROTONOSUPPORT,
        fmt::format("the pool uses features of a newer format (flags {:#x}); upgrade pmfuse",
                    unknown));
  }
  return {};
}

// Updates. A superblock spans four lines, so a crash can tear the copy that is being written. The
// copies therefore change one after the other, and the sequence numbers tell a tear from damage:
// the backup's is the first word of all to change, and the primary's is the last.
//
// The primary's size says where the backup is, so it changes before the rest of the primary. A pool
// that grows has its new backup written out of sight, and that word is then the commit point.

// Only the process that has locked a pool writes its superblocks.
std::mutex update_mutex;

constexpr Offset kSizeAt = offsetof(PmSuperblock, size_bytes);
constexpr Offset kSequenceAt = offsetof(PmSuperblock, sequence);

std::uint64_t sequence_after(std::uint64_t sequence) { return seal((sequence & kValueMask) + 1); }

bool is_in_update(const PmSuperblock& primary, const PmSuperblock& backup) {
  return primary.magic == kMagic && backup.magic == kMagic && primary.uuid == backup.uuid &&
         (primary.sequence == 0 || is_sealed(primary.sequence)) &&
         backup.sequence == sequence_after(primary.sequence);
}

// Says where the backup is. The medium may be larger than the pool. A torn primary still has the
// right size, and a damaged one may have, which counts if the medium's end holds no backup.
std::uint64_t size_of_pool(const Medium& medium, const PmSuperblock& primary) {
  const std::uint64_t stated = primary.size_bytes;
  if (is_sound(primary)) return stated;
  const std::uint64_t whole = usable_bytes(medium);
  if (stated < kPoolBytesMin || stated > whole) return whole;
  const PmSuperblock backup = read_copy(medium, backup_superblock_at(stated));
  if (is_in_update(primary, backup)) return stated;
  const bool is_only_backup =
      is_sound(backup) && !is_sound(read_copy(medium, backup_superblock_at(whole)));
  return is_only_backup ? stated : whole;
}

// A copy that is not the backup could be taken for it, should the primary be damaged one day.
Result<> erase_backup_at(Medium& medium, std::uint64_t pool_bytes) {
  medium.stream(FlushSite::kOldBackup, backup_superblock_at(pool_bytes), nullptr,
                sizeof(PmSuperblock));
  if (!medium.fence(FenceSite::kOldBackup)) return refuse(EIO);
  return {};
}

// Makes both copies `next`, with the sequence number after the primary's. It may be run again after
// a crash, with whichever copy is whole.
Result<> update_superblocks(Medium& medium, PmSuperblock next) {
  const auto write = [&](Offset offset, const void* from, std::size_t bytes) -> Result<> {
    medium.copy(offset, from, bytes);
    medium.flush(FlushSite::kSuperblock, offset, bytes);
    if (!medium.fence(FenceSite::kSuperblock)) return refuse(EIO);
    return {};
  };
  const std::uint64_t old_sequence = medium.load(kSequenceAt);
  next.sequence = sequence_after(old_sequence);
  next.checksum = superblock_checksum(next);
  PmSuperblock but_for_sequence = next;
  but_for_sequence.sequence = old_sequence;

  const Offset backup = backup_superblock_at(next.size_bytes);
  PMFUSE_TRY(write(backup + kSequenceAt, &next.sequence, sizeof next.sequence));
  PMFUSE_TRY(write(backup, &next, sizeof next));  // Commit point, if the size stays.
  medium.store(kSizeAt, next.size_bytes);         // Commit point, if it changes.
  medium.flush(FlushSite::kPoolSize, kSizeAt, sizeof next.size_bytes);
  if (!medium.fence(FenceSite::kPoolSize)) return refuse(EIO);
  PMFUSE_TRY(write(0, &but_for_sequence, sizeof but_for_sequence));
  return write(kSequenceAt, &next.sequence, sizeof next.sequence);
}

Result<> finish_update(Medium& medium, const FoundSuperblock& found) {
  return found.is_in_update ? update_superblocks(medium, found.superblock) : Result<>();
}

Result<> switch_feature(Medium& medium, Feature feature, bool is_on) {
  const std::scoped_lock lock(update_mutex);
  const Outcome<FoundSuperblock> found = find_superblock(medium);
  if (found) PMFUSE_TRY(finish_update(medium, *found));
  if (found && found->superblock.has(feature) == is_on) return {};
  if (!found || !found->primary_is_sound || !found->backup_is_sound) {
    log(LogLevel::kError,
        "the pool's features cannot change while a superblock is damaged; unmount it and run "
        "fsck.pmfuse");
    return refuse(EUCLEAN);
  }
  PmSuperblock next = found->superblock;
  next.incompatible_features ^= static_cast<std::uint64_t>(feature);
  return update_superblocks(medium, next);
}

Result<> grow_from(Medium& medium, const PmSuperblock& old, std::uint64_t bytes) {
  const CofferId root = root_coffer_of(old);
  const TableLayout table(root);
  const std::uint64_t first = old.size_bytes / kExtentBytes;
  const std::uint64_t end = bytes / kExtentBytes;
  for (std::uint64_t extent = first; extent < end; ++extent) {
    medium.store(table.word_at(extent),
                 seal(table.is_pool_extent(extent) ? kPoolExtent : kFreeExtent));
  }
  // The update's first fence covers these, and the end of a killed process's update.
  medium.flush(FlushSite::kInherited, 0, sizeof old);
  table.for_each_run(first, end, [&](Offset words, std::uint64_t run_bytes) {
    medium.flush(FlushSite::kGrownTable, words, run_bytes);
  });

  PmSuperblock next = old;
  next.size_bytes = bytes;
  if (root_coffer_of(bytes) != root) {
    next.incompatible_features |= static_cast<std::uint64_t>(Feature::kSplitTable);
    next.root_coffer = root;
  }
  PMFUSE_TRY(update_superblocks(medium, next));
  return erase_backup_at(medium, old.size_bytes);
}

}  // namespace

Outcome<> format_pool(Medium& medium, const FormatOptions& options) {
  const std::uint64_t size_bytes = pool_bytes_in(std::min(medium.size_bytes(), options.bytes_max));
  if (size_bytes < kPoolBytesMin) {
    return problem(ENOSPC, fmt::format("{} bytes is too small for a pool; give it at least {} MiB",
                                       medium.size_bytes(), kPoolBytesMin >> 20));
  }
  if (options.label.size() > sizeof(PmSuperblock::label)) {
    return problem(EINVAL, fmt::format("the label has {} bytes; shorten it to {}",
                                       options.label.size(), sizeof(PmSuperblock::label)));
  }
  const PmSuperblock superblock = new_superblock(size_bytes, options);
  const std::array<Offset, 2> copies = {0, backup_superblock_at(size_bytes)};
  const auto failed = [] {
    return problem(EIO, "writing to the pool failed; check the device and its free space");
  };

  // An old superblock must not outlive the structures that it describes.
  for (const Offset copy : copies) medium.stream(FlushSite::kFormat, copy, nullptr, kPageBytes);
  if (!medium.fence(FenceSite::kFormat)) return failed();
  write_body(medium, superblock, options);
  if (!medium.fence(FenceSite::kFormat)) return failed();
  // Commit point.
  for (const Offset copy : copies)
    medium.stream(FlushSite::kFormat, copy, &superblock, sizeof superblock);
  if (!medium.fence(FenceSite::kFormat)) return failed();
  return {};
}

Outcome<FoundSuperblock> find_superblock(const Medium& medium) {
  const PmSuperblock primary = read_copy(medium, 0);
  const std::uint64_t size_bytes = size_of_pool(medium, primary);
  const PmSuperblock backup =
      size_bytes == 0 ? PmSuperblock{} : read_copy(medium, backup_superblock_at(size_bytes));
  const bool in_update = is_in_update(primary, backup);
  const bool backup_is_sound =
      is_sound(backup) && backup.size_bytes == size_bytes &&
      (!is_sound(primary) || in_update || backup.checksum == primary.checksum);
  if (!is_sound(primary) && !backup_is_sound) {
    if (primary.magic != kMagic && backup.magic != kMagic) {
      return problem(
          EMEDIUMTYPE,
          "this is not a pmfuse pool; mkfs.pmfuse --force makes one, and erases what is there");
    }
    // A later format may have another checksum.
    if (primary.magic == kMagic) PMFUSE_TRY(check_supported(primary));
    return problem(EUCLEAN,
                   "the superblock and its backup are both damaged; restore the pool from a copy");
  }
  const FoundSuperblock found{backup_is_sound ? backup : primary, is_sound(primary) || in_update,
                              backup_is_sound || in_update, in_update};
  PMFUSE_TRY(check_supported(found.superblock));
  if (size_bytes > medium.size_bytes()) {
    return problem(
        ERANGE,
        fmt::format("the pool is truncated: it was made with {} bytes and now has {}; restore "
                    "it from a copy, or extend it to that size and run fsck.pmfuse",
                    size_bytes, medium.size_bytes()));
  }
  return found;
}

Result<> finish_superblock_update(Medium& medium, const FoundSuperblock& found) {
  PMFUSE_TRY(finish_update(medium, found));
  const std::uint64_t whole = usable_bytes(medium);
  if (whole == found.superblock.size_bytes) return {};
  const PmSuperblock beyond = read_copy(medium, backup_superblock_at(whole));
  const bool is_uncommitted = beyond.magic == kMagic && beyond.uuid == found.superblock.uuid;
  return is_uncommitted ? erase_backup_at(medium, whole) : Result<>();
}

Result<> enable_feature(Medium& medium, Feature feature) {
  return switch_feature(medium, feature, /*is_on=*/true);
}

Result<> disable_feature(Medium& medium, Feature feature) {
  return switch_feature(medium, feature, /*is_on=*/false);
}

Outcome<> check_can_grow(const FoundSuperblock& found) {
  if (!found.primary_is_sound || !found.backup_is_sound) {
    return problem(EUCLEAN,
                   "a superblock is damaged; run fsck.pmfuse on the unmounted pool, and try again");
  }
  if ((found.superblock.compatible_features & ~kKnownCompatibleFeatures) != 0)
    return problem(EPROTONOSUPPORT, "the pool uses features of a newer format; upgrade pmfuse");
  return {};
}

Outcome<> grow_pool(Medium& medium, std::uint64_t bytes) {
  PMFUSE_CHECK(bytes == pool_bytes_in(bytes) && bytes <= medium.size_bytes());
  const std::scoped_lock lock(update_mutex);
  const FoundSuperblock found = PMFUSE_TRY(find_superblock(medium));
  PMFUSE_TRY(check_can_grow(found));
  if (finish_update(medium, found) &&
      (bytes <= found.superblock.size_bytes || grow_from(medium, found.superblock, bytes))) {
    return {};
  }
  return problem(EIO, "writing to the pool failed; check the device and the kernel's log");
}

std::string label_of(const PmSuperblock& superblock) {
  return {superblock.label.data(), strnlen(superblock.label.data(), superblock.label.size())};
}

std::string uuid_of(const PmSuperblock& superblock) {
  std::string text;
  for (std::size_t i = 0; i < superblock.uuid.size(); ++i) {
    if (i == 4 || i == 6 || i == 8 || i == 10) text += '-';
    text += fmt::format("{:02x}", superblock.uuid[i]);
  }
  return text;
}

}  // namespace pmfuse
