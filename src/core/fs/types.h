// The arguments and results of the engine's operations.
#pragma once

#include <array>
#include <cerrno>
#include <cstdint>
#include <optional>
#include <string_view>

#include "core/options.h"
#include "format/objects.h"

namespace pmfuse {

struct Stat {
  Ino ino;
  std::uint64_t generation;  // Never used twice in a pool.
  std::uint32_t mode;
  std::uint32_t link_count;
  std::uint32_t uid;
  std::uint32_t gid;
  std::uint32_t device;
  unsigned flags;  // Those of chattr, and kSnapshot: see flags.h.
  std::uint64_t size_bytes;
  std::uint64_t sectors;  // Of 512 bytes, as in st_blocks.
  Time access_time;
  Time modify_time;
  Time change_time;
  Time birth_time;
  bool has_xattrs;        // If not, it has no ACL.
  bool may_lose_sectors;  // It is mapped, or reclaim may yet free provisional pages of it.
  bool is_mount_point;    // It stands for the coffer whose id is `device`.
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

// The bytes [begin, end) of a file.
struct FileRange {
  FilePosition begin;
  FilePosition end;
};
inline bool overlap(FileRange one, FileRange other) {
  return one.begin < other.end && other.begin < one.end;
}

struct Appended {
  FilePosition offset;
  std::size_t bytes;
};

// As seen from one coffer. With a quota, the total is the quota.
struct Space {
  std::uint64_t total_pages;
  std::uint64_t free_pages;
  std::uint64_t available_pages;  // What one file could take, once its tree is paid for.
  std::uint64_t used_inodes;
  std::uint64_t free_inodes;  // How many more would fit.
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

}  // namespace pmfuse
