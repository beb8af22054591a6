// The arguments and results of the calls that concern coffers, or the whole pool.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "base/error_counts.h"
#include "core/fs/types.h"
#include "format/held_coffer.h"

namespace pmfuse {

inline constexpr std::size_t kCoffersMax = 256;

struct CofferSettings {
  std::uint64_t quota_bytes = 0;  // Rounded up to whole extents; 0 is no limit.
  CofferMode mode = CofferMode::kAsync;
  std::optional<bool> checksums;  // If not given: as in the parent, or as before.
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

// The coffers that the program before this one had open (handover.h).
struct RunningCoffer {
  Epoch epoch;
  bool needs_reclaim;
};
using RunningCoffers = std::map<CofferId, RunningCoffer>;

// See coffer.h. `limit_bytes` is the size to which the pool can grow during the mount.
class CofferFactory;
using MakeCofferFactory = std::function<std::unique_ptr<CofferFactory>(std::uint64_t limit_bytes)>;

// What a run of the cleaner did.
struct Compaction {
  std::uint64_t moved_pages;
  std::uint64_t returned_extents;
  std::uint64_t busy_extents;  // Left, since a file in them stayed locked or could not be read.
};

// Counted since the mount.
struct Statistics {
  // Adds all but `medium`, which belongs to no coffer.
  Statistics& operator+=(const Statistics& more);

  std::array<std::uint64_t, kOperationCount> operations;
  std::uint64_t backlog_records;  // Not yet durable.
  std::uint64_t backlog_limit;
  std::uint64_t backlog_waits;  // Calls that found the backlog full.
  std::uint64_t persisted_records;
  std::uint64_t records_with_intent;  // Those whose commit words went through an intent slot.
  std::uint64_t rounds;
  std::uint64_t rounds_with_intent;
  std::uint64_t cached_inodes;
  std::uint64_t moved_pages;  // These two by the cleaner.
  std::uint64_t returned_extents;
  ErrorCounts client_errors;
  MediumCounts medium;
  bool reclaim_pending;
  bool stopped;  // Damage or a media error has made a coffer read-only.
};

}  // namespace pmfuse
