#include "format/superblock.h"

#include <sys/stat.h>

#include <ctime>
#include <mutex>
#include <random>

#include <fmt/format.h>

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
  const CofferId coffer = root_coffer_of(superblock.size_bytes);
  medium.zero(kPoolStateOffset, kPageBytes);
  medium.store(generation_limit_at(), seal(2));
  for (std::uint64_t extent = 0; extent < extents; ++extent) {
    const CofferId owner = extent == coffer ? coffer : kFreeExtent;
    medium.store(owner_word_at(extent), seal(extent < coffer ? kPoolExtent : owner));
  }
  medium.flush(FlushSite::kFormat, kPoolStateOffset, owner_word_at(extents) - kPoolStateOffset);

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
         copy.size_bytes <= kPoolBytesMax;
}

std::uint64_t usable_bytes(const Medium& medium) {
  return std::min(medium.size_bytes(), kPoolBytesMax) / kExtentBytes * kExtentBytes;
}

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

constexpr Offset kSequenceAt = offsetof(PmSuperblock, sequence);

std::uint64_t sequence_after(std::uint64_t sequence) { return seal((sequence & kValueMask) + 1); }

bool is_in_update(const PmSuperblock& primary, const PmSuperblock& backup) {
  return primary.magic == kMagic && backup.magic == kMagic && primary.uuid == backup.uuid &&
         (primary.sequence == 0 || is_sealed(primary.sequence)) &&
         backup.sequence == sequence_after(primary.sequence);
}

// Says where the backup is. The medium may have grown since mkfs, and a torn primary still has the
// right size.
std::uint64_t size_of_pool(const Medium& medium, const PmSuperblock& primary) {
  const std::uint64_t size_bytes = primary.size_bytes;
  if (is_sound(primary)) return size_bytes;
  const bool is_torn = size_bytes >= kPoolBytesMin && size_bytes <= usable_bytes(medium) &&
                       is_in_update(primary, read_copy(medium, backup_superblock_at(size_bytes)));
  return is_torn ? size_bytes : usable_bytes(medium);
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
  PMFUSE_TRY(write(backup, &next, sizeof next));  // Commit point.
  PMFUSE_TRY(write(0, &but_for_sequence, sizeof but_for_sequence));
  return write(kSequenceAt, &next.sequence, sizeof next.sequence);
}

Result<> switch_feature(Medium& medium, Feature feature, bool is_on) {
  // Only the process that has locked a pool writes its superblocks.
  static std::mutex one_at_a_time;
  const std::scoped_lock lock(one_at_a_time);
  const Outcome<FoundSuperblock> found = find_superblock(medium);
  if (found) PMFUSE_TRY(finish_superblock_update(medium, *found));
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

}  // namespace

Outcome<> format_pool(Medium& medium, const FormatOptions& options) {
  const std::uint64_t size_bytes = usable_bytes(medium);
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
  return found.is_in_update ? update_superblocks(medium, found.superblock) : Result<>();
}

Result<> enable_feature(Medium& medium, Feature feature) {
  return switch_feature(medium, feature, /*is_on=*/true);
}

Result<> disable_feature(Medium& medium, Feature feature) {
  return switch_feature(medium, feature, /*is_on=*/false);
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
