// When the checksums of file data (structures/sums.h) may change. The rest of the core can be read
// without this.
//
// A page and its sum cannot change as one, yet no crash may leave them at odds. So a sum may be
// unknown, which is never an error, and two rules hold:
//
//   A sum is stored only once the bytes that it covers are durable, and within the durable size.
//   A sum is erased, durably, before any of those bytes changes in place or is cut off.
//
// A sum says how many bytes it covers, so an append erases nothing. New sums travel in the record,
// and the persister stores them after the commit. So whoever erases one first persists the file's
// records, or a late sum could follow the erasure.
//
// Only a file with PmAttributes::kChecked has sums. A mapped file (mapped.h) gets no new ones.
#pragma once

#include <absl/container/fixed_array.h>

#include "core/fs/transaction.h"

namespace pmfuse {

// Throws LostData for the first damaged page that the range touches. The file is locked. With a
// read lock an overwrite may be under way, so only a mismatch under lock_out_overwrites() is
// damage.
void verify_content(const FileSystem& fs, const CachedInode& file, FileRange range);
// Waits for the overwrites that hold no inode lock. The file is write-locked.
inline void lock_out_overwrites(FileSystem& fs, CachedInode& file) { fs.ranges.revoke(file); }

// For a transaction that is about to publish, with the attributes that the file will have. Erases
// the sums that are in its way, and gives the draft the new ones. True if one of those may be of
// a damaged page, which would be read unchecked until the record is durable.
[[nodiscard]] bool update_sums(Call& call, Draft& draft, const CachedInode& file,
                               const PmAttributes& after);

// Like overwrite_durably(), for `copies` that put `data` at `offset`. The caller has locked the
// whole of each page.
[[nodiscard]] bool overwrite_with_sums(Call& call, const CachedInode& file, FilePosition offset,
                                       std::span<const std::byte> data,
                                       std::span<const Copy> copies);

// These two need the file write-locked, and no space.
// Makes the sums of the range unknown, durably.
void erase_sums(Call& call, CachedInode& file, FileRange range);
// Works out those that are unknown, for a checked file to which no program stores by address.
// Returns how many those were.
std::uint64_t add_missing_sums(Call& call, CachedInode& file, FileRange range);

// The bytes of a write, in a place where they cannot change between being summed and being stored.
class StableBytes {
 public:
  StableBytes(const FileSystem& fs, const CachedInode& file, std::span<const std::byte> data)
      : copy_(file.attributes().is_checked() && !fs.options.has_stable_buffers ? data.size() : 0),
        bytes_(copy_.empty() ? data : std::span(copy_.data(), copy_.size())) {
    if (!copy_.empty()) std::memcpy(copy_.data(), data.data(), data.size());
  }

  std::span<const std::byte> bytes() const { return bytes_; }

 private:
  absl::FixedArray<std::byte, kPageBytes> copy_;
  const std::span<const std::byte> bytes_;
};

}  // namespace pmfuse
