// The memory in which a mount shows its clients what the kernel may be caching. The daemon keeps it
// up to date even with no client, so that the first one finds it ready.
//
//   +--------+-------------+-----------------+
//   | header | held inodes | writable inodes |
//   +--------+-------------+-----------------+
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
  alignas(kLineBytes) std::atomic<std::uint64_t> open_changes;  // Counts opens and releases.
};
static_assert(sizeof(MountHeader) <= kPageBytes);

class MountBlock {
 public:
  static std::uint64_t bytes_for(std::uint64_t pool_bytes) {
    return kPageBytes + 2 * InodeBits::bytes_for(pool_bytes);
  }
  static Result<MountBlock> create(std::uint64_t pool_bytes) {
    return MountBlock(PMFUSE_TRY(SharedMemory::create("pmfuse-mount", bytes_for(pool_bytes))));
  }
  explicit MountBlock(SharedMemory mapped) : memory(std::move(mapped)) {}
  MountBlock alias() const { return MountBlock(memory.alias()); }

  MountHeader& header() const { return *memory.at<MountHeader>(0); }
  // The inodes in the daemon's cache, which has all those that the kernel holds.
  InodeBits held() const { return bits_at(kPageBytes); }
  // The files that are open for reading and writing, of which the kernel may have dirty pages.
  InodeBits writable() const { return bits_at((kPageBytes + memory.bytes().size()) / 2); }

  SharedMemory memory;

 private:
  InodeBits bits_at(std::uint64_t offset) const {
    return InodeBits(memory.at<std::atomic<std::uint64_t>>(offset));
  }
};

}  // namespace pmfuse
