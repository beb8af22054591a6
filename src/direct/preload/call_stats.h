// What `pmfusectl run --stats` counts. The counters are in a System V segment that every process of
// the tree maps. The segment needs no descriptor and no file, and keeps the counts of a process
// that was killed.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string_view>

namespace pmfuse::preload {

// The environment variable that holds the segment's id, a colon and CallStats::key.
inline constexpr const char* kStatsVariable = "PMFUSE_PRELOAD_STATS";

// If set, a process attaches at its first call, and asks for every inode that it needs.
inline constexpr const char* kEagerVariable = "PMFUSE_PRELOAD_EAGER";
// If set, every shared mapping is direct if it can be, and not only those with MAP_SYNC.
inline constexpr const char* kDaxVariable = "PMFUSE_PRELOAD_DAX";

// The kinds of call that go direct.
enum class CallKind : std::uint8_t {
  kOpen,
  kClose,
  kRead,
  kWrite,
  kSync,
  kStat,
  kList,
  kName,
  kAttribute,
  kMap,
  kOther
};
inline constexpr std::array kKindNames{
    "open", "close", "read", "write", "sync", "stat", "list", "change a name", "change attributes",
    "mmap", "other"};

// Why a call went to the kernel.
enum class FallbackReason : std::uint8_t {
  kOutside,
  kTooFewCalls,
  kNotAttached,
  kDisabled,
  kLeavesCoffer,
  kSpecialFile,
  kHeldByKernel,
  kReservedNumber,
  kConverted,
  kNotMapped,
  kNotServed,
};
inline constexpr std::array kFallbackNames{
    "path not on a pmfuse mount",  "too few calls to attach for",    "coffer could not be attached",
    "process left direct access",  "path leads out of the coffer",   "FIFO, socket or device",
    "held by the kernel",          "descriptor 0, 1, 2 or too high", "descriptor was converted",
    "no direct mapping to be had", "only the kernel has the call",
};

// Why a direct descriptor was converted to a kernel descriptor.
enum class ConversionCause : std::uint8_t {
  kMap,
  kSharedMap,
  kFork,
  kExec,
  kRedirection,
  kPassing,
  kControl,
  kSplice,
  kAsynchronous,
  kPoll,
  kPath,
  kHeldByKernel,
  kLock,
  kWideStream,
  kRawCall,
  kProcessChange,
};
inline constexpr std::array kCauseNames{
    "private mmap",
    "shared mmap",
    "fork",
    "exec or spawn",
    "redirection",
    "descriptor passing",
    "ioctl, fcntl and the like",
    "splice, sendfile or copy",
    "asynchronous I/O",
    "poll or select",
    "used in a path, or by fchdir",
    "held by the kernel",
    "file lock",
    "wide stream",
    "syscall()",
    "change of ids, limits or sandbox",
};

static_assert(kKindNames.size() == static_cast<std::size_t>(CallKind::kOther) + 1);
static_assert(kFallbackNames.size() == static_cast<std::size_t>(FallbackReason::kNotServed) + 1);
static_assert(kCauseNames.size() == static_cast<std::size_t>(ConversionCause::kProcessChange) + 1);

// A line of text for the report. The first process to record one wins.
struct StatsMessage {
  std::atomic<bool> is_taken;
  std::array<char, 511> text;  // Ends with a NUL.
};

struct CallStats {
  using Count = std::atomic<std::uint64_t>;

  std::uint64_t key;  // Random. Tells this segment from a later one with the same id.
  Count programs{};   // How many programs loaded the library.
  std::array<Count, kKindNames.size()> direct{};
  std::array<Count, kFallbackNames.size()> fallbacks{};
  std::array<Count, kCauseNames.size()> conversions{};
  StatsMessage not_attached{};
  StatsMessage not_protected{};
  StatsMessage not_mapped{};
};

// The rest is for the library. Without --stats the pointer is null, and nothing is counted.
inline constinit CallStats* call_stats = nullptr;
inline constinit bool is_eager = false;
inline constinit bool is_dax = false;

inline void count(CallKind kind) {
  if (call_stats != nullptr) ++call_stats->direct[static_cast<std::size_t>(kind)];
}
inline void count(FallbackReason fallback) {
  if (call_stats != nullptr) ++call_stats->fallbacks[static_cast<std::size_t>(fallback)];
}
inline void count(ConversionCause cause) {
  if (call_stats != nullptr) ++call_stats->conversions[static_cast<std::size_t>(cause)];
}
void record_message(StatsMessage CallStats::*which, std::string_view text);

}  // namespace pmfuse::preload
