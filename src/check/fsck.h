// Checking and repairing a pool that is not mounted, or one coffer of a pool that is.
//
// An error is anything that no sequence of operations and power cuts can leave behind. Space that
// a crash left unreachable is not one: a mount reclaims it.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "media/medium.h"

namespace pmfuse {

struct HeldCoffer;

enum class FindingKind {
  // What the rest of the pool determines, so that repairing it loses nothing.
  kSuperblock,
  kState,
  kAllocation,
  kBookkeeping,
  // What may have cost settings, names, attributes or data.
  kCoffer,
  kInode,
  kDirectory,
  kContent,
  kXattr,
  kCutOff,
  kMedia,
};
std::string_view name_of(FindingKind kind);
constexpr bool is_harmless(FindingKind kind) { return kind <= FindingKind::kBookkeeping; }

struct Finding {
  FindingKind kind;
  const char* what;
  const char* remedy;  // What a repair does about it.
  Offset offset;
  // Raw bytes. Empty if no file or coffer is concerned. What no name leads to starts with "#" and
  // an inode number, and a path longer than PATH_MAX with "...".
  std::string path;
};

// One line, safe for a terminal whatever the path holds.
std::string describe(const Finding& finding);
// Keeps well-formed UTF-8 text, doubles backslashes and writes any other byte as \xNN.
std::string printable(std::string_view bytes);

enum class FsckMode {
  // Writes nothing to the pool. If a crash left a sealed intent, it is replayed into private
  // extents, after which this Medium is good only for reading.
  kCheck,
  kPreen,  // Repairs if every error is harmless, and otherwise leaves them all.
  kRepair,
};

struct FsckProgress {
  unsigned pass;  // From 1. A repair takes several.
  std::uint64_t inodes_done;
  std::uint64_t inodes_total;
};

struct FsckOptions {
  FsckMode mode = FsckMode::kCheck;
  // Stop after the superblocks, extent table and coffer headers if they show no sign of damage.
  bool quick = false;
  std::function<void(const FsckProgress&)> progress;
  std::string coffer_path = "/";  // For fsck_coffer(): what the paths in its report start with.
};

struct FsckUsage {
  std::uint64_t coffers = 0;
  std::uint64_t directories = 0;  // With the roots of the coffers, and without their gates.
  std::uint64_t files = 0;        // Inodes of every other type.
  std::uint64_t used_bytes = 0;   // Of all that is reachable.
};

struct FsckReport {
  std::vector<Finding> errors;       // As the pool was found.
  std::vector<Finding> errors_left;  // As it is now.
  std::uint64_t reclaimable_bytes = 0;
  std::uint64_t total_bytes = 0;  // Of the pool, or of the one coffer's extents.
  bool is_mounted = false;
  bool was_clean = false;            // Unmounted, with no reclaim left to do.
  bool walked = false;               // False if a quick check was enough.
  bool modified = false;             // A repair took place, if only to reclaim space.
  FsckUsage usage;                   // As the pool is now.
  std::vector<std::string> adopted;  // The paths given to what was cut off.
  std::string advice;                // What to do next, if a repair has left errors.
};

// Fails only if there is no usable superblock, or if a repair cannot write. A repair may be cut
// short at any instant and run again.
Outcome<FsckReport> fsck(Medium& medium, const FsckOptions& options = {});

// The same for a coffer that Engine::hold_coffer() holds, in time and memory that follow its size.
// A check stores nothing, not even privately. Nor does a repair, unless there are errors and all
// can be mended from inside the coffer. One that fails may have stored something.
Outcome<FsckReport> fsck_coffer(const HeldCoffer& held, const FsckOptions& options = {});

}  // namespace pmfuse
