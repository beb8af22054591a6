// The language of workloads. A script is a list of actions such as
//
//   create /tmp; append /tmp 5000; rename /tmp /a; fsync /a
//
// A file is named by its path, or by a handle like @h that `open` or `tmpfile` has bound.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "base/result.h"

namespace pmfuse::crashcheck {

// script_syntax() gives the arguments of each.
enum class Verb : std::uint8_t {
  // Operations on names.
  kCreate,
  kMkdir,
  kMknod,
  kSymlink,
  kTmpfile,
  kLink,
  kUnlink,
  kRmdir,
  kRename,
  kRenameNoreplace,
  kExchange,
  kWhiteout,
  // Operations on one file.
  kChmod,
  kChown,
  kUtimes,
  kTruncate,
  kSetxattr,
  kRemovexattr,
  kAcl,
  kDefaultAcl,
  kWrite,
  kAppend,
  kCopy,
  kAllocate,
  kReserve,
  kPunch,
  kZero,
  kFill,
  kRead,
  kOpen,
  kClose,
  // Operations on coffers.
  kCoffer,
  kSetCoffer,
  kDeleteCoffer,
  kPurgeCoffer,  // Deletes it even if it is not empty.
  // Not operations, but the schedule: when what is persisted.
  kFsync,
  kSync,
  kPersist,  // Has the persister take an operation, counted from 1, with all that it needs.
  kOverlap,  // Holds that round before one of its fences, while a second thread runs another.
  kStep,     // Has it take a single record.
  kReclaimStep,
  kReclaim,
  kMove,     // Has the cleaner move the pages of a coffer's emptiest extent, and persist nothing.
  kClean,    // Lets the idle cleaner take one step.
  kCompact,  // Has a coffer give back all the extents that it can.
};

struct Action {
  Verb verb;
  std::string path;
  std::string other;  // A second path, a handle, the name of an xattr or a durability.
  std::array<std::uint64_t, 3> numbers{};

  bool is_operation() const { return verb < Verb::kFsync; }
  bool is_on_coffer() const { return verb >= Verb::kCoffer && is_operation(); }
};

using Script = std::vector<Action>;

Outcome<Script> parse_script(std::string_view text);
// For scripts that are part of the program.
Script script_of(std::string_view text);
std::string to_string(const Action& action);
// The same actions, with `directory` standing for the root.
Script inside(std::string_view directory, Script script);
// A line for each verb.
std::string script_syntax();

// What the actions leave unsaid.

inline constexpr std::uint32_t kFileMode = 0666;
inline constexpr std::uint32_t kDirectoryMode = 0777;
inline constexpr std::uint32_t kDevice = 0x0103;
inline constexpr std::uint32_t kAclMode = 0775;
inline constexpr std::string_view kAccessAcl = "system.posix_acl_access";
inline constexpr std::string_view kDefaultAcl = "system.posix_acl_default";

// Fills the pool before it is formatted. No operation writes this byte.
inline constexpr std::uint8_t kMarker = 0xa5;

// What operation number `serial` writes. It has no zeros, and at each offset it differs from the
// data of the 126 operations before it.
std::string data_of(std::uint64_t serial, std::uint64_t offset, std::uint64_t bytes);
// An ACL with one named user, whose owner, mask and other entries are those of `mode`.
std::string acl_of(std::uint32_t mode);

// Where a workload goes that is run inside a coffer.
inline constexpr std::string_view kCofferPath = "/k";
inline constexpr std::array<std::string_view, 3> kDurabilities = {"async", "sync", "direct"};

inline bool is_handle(std::string_view path) { return path.starts_with('@'); }
// "/a/b" is "/a" and "b"; "/a" is "" and "a".
std::pair<std::string_view, std::string_view> split_path(std::string_view path);

}  // namespace pmfuse::crashcheck
