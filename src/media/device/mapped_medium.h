// A real pool: a device or a file, opened, locked, mapped, and flushed through libpmem2.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/affinity.h"
#include "base/result.h"
#include "media/device/write_split.h"
#include "media/medium.h"

namespace pmfuse {

class PoolFile;

// How stores are made durable.
enum class FlushMode {
  kAuto,       // Whichever of the others suits the pool.
  kCacheLine,  // Flush instructions and a store fence.
  kNone,       // A store fence alone: the caches are persistent (eADR).
  kMsync,      // One msync per fence.
};

// "auto", "cacheline", "none" or "msync".
Outcome<FlushMode> parse_flush_mode(std::string_view text);
std::string_view name_of(FlushMode mode);

enum class PoolKind { kDevDax, kDaxFile, kMemoryFile, kOrdinaryFile };

// "devdax", "dax-file", "memory-file" or "ordinary-file".
std::string_view name_of(PoolKind kind);

// What the holder of a pool's lock is doing, which tells another process whether to wait for the
// lock.
enum class PoolUse {
  kTool,     // Anything but a mount. Others are refused.
  kServing,  // A daemon. Others are refused while its mount exists, and wait once it is gone.
  kClosing,  // About to release the lock. Others wait.
};

struct BadBlock {
  bool operator==(const BadBlock&) const = default;

  Offset offset;
  std::uint64_t bytes;
};

struct OpenOptions {
  bool operator==(const OpenOptions&) const = default;

  bool read_only = false;  // Shares the lock with other readers.
  FlushMode flush = FlushMode::kAuto;
  // If the path does not exist or is an empty file, make it this size and reserve its space.
  std::optional<std::uint64_t> create_bytes;
  // Reserve the addresses for a file to be enlarged to this size while it is mapped.
  std::optional<std::uint64_t> grow_limit_bytes;
  // Without that size, choose one: see default_grow_limit().
  bool may_grow = false;
  // How long to wait for a daemon that is unmounting to let go of the pool.
  std::chrono::milliseconds lock_wait = std::chrono::seconds(60);
  WriteSplit write_split = WriteSplit::kAuto;
  // Imitates slower media, for benchmarks: flush() spins this long for each line that it flushes,
  // and stream() for each line that it touches. A fence costs nothing extra.
  std::chrono::nanoseconds flush_delay{0};
  // For a direct client: share the pool with its daemon, and map nothing until map_extent().
  bool as_client = false;
  std::vector<BadBlock> bad_blocks;  // For a client, as its daemon has them.
  // With `read_only`, for a look at the label and the UUID: take no lock at all.
  bool without_lock = false;
};

// What the hardware says about power failures that it could not ride out.
struct ShutdownCount {
  std::uint64_t device_hash;
  std::uint64_t unsafe_shutdowns;
};

// A pool needs one extent for its own tables and one for files.
inline constexpr std::uint64_t kMediumBytesMin = 2 * kExtentBytes;

class MappedMedium : public Medium {
 public:
  // The medium holds the pool's lock until it is destroyed, and a forked child shares that lock. A
  // child does not share the device lock (device_lock.h), so a daemon forks first. Opening changes
  // nothing in a file that has contents. Messages name the path.
  static Outcome<std::unique_ptr<MappedMedium>> open(const std::string& path,
                                                     const OpenOptions& options);
  // The second half of open(), for a caller that looks at the file first.
  static Outcome<std::unique_ptr<MappedMedium>> map(PoolFile file, const OpenOptions& options);

  virtual PoolFile& file() = 0;
  virtual PoolKind kind() const = 0;
  virtual FlushMode flush_mode() const = 0;    // Never kAuto.
  virtual WriteSplit write_split() const = 0;  // Never kAuto.
  // One line: what the pool is, how it is flushed, and what a power cut would do to the data.
  virtual std::string describe() const = 0;
  virtual unsigned numa_node_count() const = 0;
  // The CPUs near each of those nodes that the thread which opened the pool could use: see numa.h.
  virtual std::span<const CpuList> near_cpus() const = 0;
  virtual std::optional<ShutdownCount> shutdown_count() const = 0;
  // Those that the device had listed when it was opened.
  virtual const std::vector<BadBlock>& bad_blocks() const = 0;

  // Fills the holes of a sparse file, so that no store can fail for lack of space. Call it after
  // accepting the pool and before the first store. Does nothing if the medium is read-only.
  virtual Outcome<> reserve_space() = 0;
  // Gives a file at least that size, and reserves and maps what lies from `used_bytes` up to it.
  // Other threads may be using the part before that. If there is no room, nothing changes.
  virtual Outcome<> enlarge(std::uint64_t used_bytes, std::uint64_t bytes) = 0;
  // For a daemon: becomes as if opened with this `read_only`, at the same address, and drops its
  // private copies. No thread may be using the medium. A failure changes nothing.
  virtual Outcome<> reopen(bool read_only) = 0;
  // Tells those who find the pool locked what this process is doing. Call it after any fork.
  virtual void announce(PoolUse use) = 0;
  // Fault the pages of a writable pool in: on a thread of its own, or before returning.
  virtual void start_prefault() = 0;
  virtual void prefault() = 0;
  // Undoes that, while other threads go on using the pool. An exec would do it with all waiting.
  virtual void drop_page_tables() = 0;
  // For a client: maps one extent under that protection key, or with -1 under none. A child of a
  // fork does not inherit it. Sets errno if it fails.
  [[nodiscard]] virtual bool map_extent(std::uint64_t extent, int key) = 0;

 protected:
  using Medium::Medium;
};

}  // namespace pmfuse
