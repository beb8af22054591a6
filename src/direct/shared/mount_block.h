// The memory in which a mount shows its clients what the kernel may be caching. The daemon keeps it
// up to date even with no client, so that the first one finds it ready.
//
//   +--------+--------------+-------------+-----------------+---------------+
//   | header | alarm's ring | held inodes | writable inodes | mapped inodes |
//   +--------+--------------+-------------+-----------------+---------------+
#pragma once

#include "core/fs/directory_changes.h"
#include "core/fs/inode_bits.h"
#include "direct/shared/shared_memory.h"

namespace pmfuse {

struct MountHeader {
  DirectoryChanges directory_changes;  // In every coffer, and by every process.
  std::atomic<bool> has_gates;
  // How long the daemon last took to look for watchers, which a lease needs.
  std::atomic<std::uint32_t> search_us;
  // Every check of a pointer reads it, so it shares its line with nothing that changes.
  alignas(kLineBytes) std::atomic<std::uint64_t> pool_bytes;
  // See direct/daemon/mount_alarm.h. The count is odd while the alarm is set.
  alignas(kLineBytes) std::atomic<std::uint64_t> alarm_count;
  std::atomic<std::uint64_t> alarm_namespace;
  std::atomic<std::uint32_t> alarm_flags_offset;                // In the ring.
  alignas(kLineBytes) std::atomic<std::uint64_t> open_changes;  // Counts opens and releases.
  // Rises before a client shares pages, in any coffer.
  alignas(kLineBytes) std::atomic<std::uint64_t> client_shares;
};
static_assert(sizeof(MountHeader) <= kPageBytes);

class MountBlock {
 public:
  static SharedMemory::Parts parts_for(std::uint64_t pool_bytes) {
    SharedMemory::Parts parts(1 + kBitmapCount, InodeBits::bytes_for(pool_bytes));
    parts[0] = kBitsOffset;
    return parts;
  }
  static std::uint64_t bytes_for(std::uint64_t pool_bytes) {
    return kBitsOffset + kBitmapCount * InodeBits::bytes_for(pool_bytes);
  }
  static Result<MountBlock> create(std::uint64_t pool_bytes) {
    return MountBlock(PMFUSE_TRY(SharedMemory::create("pmfuse-mount", bytes_for(pool_bytes))));
  }
  explicit MountBlock(SharedMemory mapped) : memory(std::move(mapped)) {}
  MountBlock alias() const { return MountBlock(memory.alias()); }

  MountHeader& header() const { return *memory.at<MountHeader>(0); }
  std::atomic<std::uint32_t>& ring_word(std::uint32_t offset) const {
    return *memory.at<std::atomic<std::uint32_t>>(kPageBytes + (offset % kPageBytes & ~3U));
  }
  // If this gives the same number twice, and not 0, no mount in the daemon's namespace has changed
  // in between. The flags come first, since the daemon raises the count before it clears them.
  std::uint64_t mounts_stamp() const {
    if (ring_word(header().alarm_flags_offset) != 0) return 0;
    const std::uint64_t count = header().alarm_count;
    return count % 2 == 1 ? count : 0;
  }
  // The inodes in the daemon's cache, which has all those that the kernel holds.
  InodeBits held() const { return bitmap(0); }
  // The files that are open for reading and writing, of which the kernel may have dirty pages.
  InodeBits writable() const { return bitmap(1); }
  // The files that are mapped directly for writing. Only the daemon knows what their fsync flushes.
  InodeBits mapped() const { return bitmap(2); }

  SharedMemory memory;

 private:
  static constexpr std::uint64_t kBitsOffset = 2 * kPageBytes;

  static constexpr std::uint64_t kBitmapCount = 3;

  InodeBits bitmap(std::uint64_t index) const {
    const std::uint64_t offset =
        kBitsOffset + index * ((memory.bytes().size() - kBitsOffset) / kBitmapCount);
    return InodeBits(memory.at<std::atomic<std::uint64_t>>(offset));
  }
};

}  // namespace pmfuse
