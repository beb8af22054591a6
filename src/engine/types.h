// The arguments and results of the engine's operations.
#pragma once

#include <array>
#include <cerrno>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string_view>

#include "alloc/occupancy.h"
#include "format/layout.h"

namespace pmfuse {

// An inode number. It stays the same for the life of the file, across mounts.
using Ino = std::uint64_t;
inline constexpr Ino kRootIno = 1;

enum class AtimeMode { kRelative, kNever, kStrict };

// Files that are soon deleted or rewritten, and files that are written once and kept.
inline constexpr std::string_view kHotExtensions =
    "log:tmp:temp:swp:lock:pid:o:obj:pyc:wal:journal:db-wal:db-journal:sqlite-wal:sqlite-journal";
inline constexpr std::string_view kColdExtensions =
    "jpg:jpeg:png:gif:webp:heic:mp3:m4a:flac:ogg:wav:mp4:mkv:mov:avi:webm:pdf:"
    "zip:gz:tgz:bz2:xz:zst:7z:iso:deb:rpm:apk:jar:whl:so:pack";

struct MountOptions {
  bool read_only = false;
  // Persist each operation before it returns, on its own thread.
  bool sync = false;
  // With none, records wait for an fsync, a sync, a full backlog or Engine::persister().
  unsigned persisters = 1;
  std::chrono::milliseconds persist_interval{10};
  // How many operations may wait for the persister before callers do.
  unsigned backlog_records = 8192;
  // How many free lists and record queues to keep; 0 is one for each CPU.
  unsigned cpus = 0;
  // Keep the locks of direct coffers in memory that other processes can share. Otherwise they are
  // just sync coffers.
  bool shares_direct_coffers = false;
  AtimeMode atime = AtimeMode::kRelative;
  // The source of timestamps; null is the system's coarse clock, as in the kernel.
  Time (*clock)() = nullptr;
  // Otherwise one head serves metadata and all data.
  bool separate_heads = true;
  // Separated by colons. They are copied by the mount.
  std::string_view hot_extensions = kHotExtensions;
  std::string_view cold_extensions = kColdExtensions;
};

struct Stat {
  Ino ino;
  std::uint64_t generation;  // Never used twice in a pool.
  std::uint32_t mode;
  std::uint32_t link_count;
  std::uint32_t uid;
  std::uint32_t gid;
  std::uint32_t device;
  std::uint64_t size_bytes;
  std::uint64_t sectors;  // Of 512 bytes, as in st_blocks.
  Time access_time;
  Time modify_time;
  Time change_time;
  Time birth_time;
  bool has_xattrs;  // If not, it has no ACL.
  bool is_shared;   // Direct clients may change it at any moment.
};

// Who makes a file. The umask applies only where the directory has no default ACL.
struct Creator {
  std::uint32_t uid = 0;
  std::uint32_t gid = 0;
  std::uint32_t umask = 0;
};

// In an AttributeChange, stands for the engine's clock.
inline constexpr Time kNow{0, 0xffffffff};

// Applied as a whole. A size also sets the modification time, unless one is given.
struct AttributeChange {
  std::optional<std::uint32_t> mode;  // The permission bits; the access ACL follows them.
  std::optional<std::uint32_t> uid;
  std::optional<std::uint32_t> gid;
  std::optional<std::uint64_t> size_bytes;
  std::optional<Time> access_time;
  std::optional<Time> modify_time;
  std::optional<Time> change_time;    // Now, unless given.
  std::uint32_t clear_mode_bits = 0;  // Set-id bits to drop in the same step.
};

struct DirectoryEntry {
  std::string_view name;  // Valid during the callback.
  Ino ino;
  std::uint32_t type;  // The S_IFMT bits.
  // Where to resume after this entry. It stays valid while names come and go, and across mounts.
  std::uint64_t next_position;
};

struct Appended {
  std::uint64_t offset;
  std::size_t bytes;
};

// What a direct client is told when it touches the content of a file that is open through the
// mount. The kernel may have pages of that file, so the I/O must go through the mount too.
inline constexpr int kUseTheMount = EREMOTE;

inline constexpr std::size_t kCoffersMax = 256;

// The inode that stands for a coffer in its parent.
struct Gate {
  Offset inode;
  CofferId coffer;
};

struct CofferSettings {
  std::uint64_t quota_bytes = 0;  // Rounded up to whole extents; 0 is no limit.
  CofferMode mode = CofferMode::kAsync;
};

enum class CofferState {
  kServing,
  kStopped,  // Damage has made it read-only.
  kBroken,   // Damage keeps it from opening, and calls in it give EIO.
};

struct CofferInfo {
  CofferId id;
  CofferId parent;  // The root coffer is its own.
  Ino root;
  CofferSettings settings;
  CofferState state;
  std::uint64_t extents;
  unsigned clients;  // Direct clients that are attached.
};

// As seen from one coffer. With a quota, the total is the quota.
struct Space {
  std::uint64_t total_pages;
  std::uint64_t free_pages;
  std::uint64_t available_pages;  // What one file could take, once its tree is paid for.
  std::uint64_t used_inodes;
  std::uint64_t free_inodes;  // How many more would fit.
};

// What a run of the cleaner did.
struct Compaction {
  std::uint64_t moved_pages;
  std::uint64_t returned_extents;
  std::uint64_t busy_extents;  // Left, since a file in them stayed locked or could not be read.
};

enum class Operation : std::uint8_t {
  kLookup,
  kGetAttributes,
  kSetAttributes,
  kCreate,
  kMkdir,
  kSymlink,
  kReadLink,
  kLink,
  kUnlink,
  kRmdir,
  kRename,
  kReadDirectory,
  kRead,
  kWrite,
  kAllocate,
  kSeek,
  kGetXattr,
  kSetXattr,
  kFsync,
  kSync,
  kSpace,
};
inline constexpr std::size_t kOperationCount = static_cast<std::size_t>(Operation::kSpace) + 1;
std::string_view name_of(Operation operation);

// Counted since the mount.
struct Statistics {
  std::array<std::uint64_t, kOperationCount> operations;
  std::uint64_t backlog_records;  // Not yet durable.
  std::uint64_t backlog_limit;
  std::uint64_t backlog_waits;  // Calls that found the backlog full.
  std::uint64_t persisted_records;
  std::uint64_t rounds;
  std::uint64_t rounds_with_intent;
  std::uint64_t cached_inodes;
  std::uint64_t moved_pages;  // These two by the cleaner.
  std::uint64_t returned_extents;
  MediumCounts medium;
  bool reclaim_pending;
  bool stopped;  // Damage or a media error has made a coffer read-only.
};

}  // namespace pmfuse
