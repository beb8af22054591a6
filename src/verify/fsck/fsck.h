// Checking and repairing a pool that is not mounted, or one coffer of a pool that is.
//
// An error is anything that no sequence of operations and power cuts can leave behind. Space that
// a crash left unreachable is no error: a mount reclaims it.
//
// The work has three stages, each in a folder, and each uses only those before it:
//
//   checking/    walks a coffer; yields Findings for the user, and Defects for the planner
//   planning/    decides what to keep of unreachable objects, and turns Defects into a RepairPlan
//   repairing/   stores a RepairPlan, in an order that is safe to interrupt
//
// All three read damaged objects through reading/. check_coffer.cpp runs the first two for one
// coffer, and is the place to start reading. pool_target.h does that for every coffer of a pool.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/printable.h"
#include "base/result.h"
#include "format/held_coffer.h"

namespace pmfuse {

enum class FindingKind {
  // Errors in what the rest of the pool determines, so that a repair loses nothing.
  kSuperblock,
  kState,
  kAllocation,
  kBookkeeping,
  // Errors that may have cost settings, names, attributes or data.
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
  const char* remedy;  // What a repair does about the error.
  Offset offset;
  // Raw bytes. Empty if no file or coffer is concerned. The path of an inode that no name leads to
  // starts with "#" and an inode number, and a path longer than PATH_MAX with "...".
  std::string path;
  // The part of the file that does not match its checksums. No other finding has any bytes.
  std::uint64_t position = 0;
  std::uint64_t bytes = 0;
};

// One line, safe for a terminal whatever the path holds.
std::string describe(const Finding& finding);

enum class FsckMode {
  // Writes nothing to the pool. If a crash left a committed intent, it is replayed into private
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
  // Stop after the superblocks, extent table and coffer headers if those show no sign of damage.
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
  std::vector<Finding> errors;       // In the pool as it was found.
  std::vector<Finding> errors_left;  // In the pool as it is now.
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

// The same for a coffer that a mounted file system holds still, in time and memory that follow the
// coffer's metadata: programs are waiting, so the data of files is left to a scrub. A check stores
// nothing, not even privately. Nor does a repair, unless there are errors and all can be repaired
// from inside the coffer. A repair that fails may have stored something.
Outcome<FsckReport> fsck_coffer(const HeldCoffer& held, const FsckOptions& options = {});

}  // namespace pmfuse
