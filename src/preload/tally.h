// What `pmfusectl run --stats` counts. The tally is a System V segment that every process of the
// tree maps: it needs no descriptor and no file, and has the counts of a process that was killed.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string_view>

namespace pmfuse::preload {

// Holds the segment's id.
inline constexpr const char* kTallyVariable = "PMFUSE_PRELOAD_STATS";

// The kinds of call that go direct.
enum class Kind : std::uint8_t {
  kOpen,
  kClose,
  kRead,
  kWrite,
  kSync,
  kStat,
  kList,
  kName,
  kAttribute,
  kOther
};
inline constexpr std::array kKindNames{
    "open", "close", "read", "write", "sync", "stat", "list", "change a name", "change attributes",
    "other"};

// Why a call went to the kernel.
enum class Detour : std::uint8_t {
  kOutside,
  kNotAttached,
  kWithdrawn,
  kLeavesCoffer,
  kSpecialFile,
  kOpenOnMount,
  kUnfitNumber,
  kConverted,
  kLock,
  kNotServed,
};
inline constexpr std::array kDetourNames{
    "path not under a direct coffer", "coffer could not be attached", "process left direct access",
    "path leads out of the coffer",   "FIFO, socket or device",       "file open through the mount",
    "descriptor 0, 1, 2 or too high", "descriptor was converted",     "file lock",
    "only the kernel has the call",
};

// Why a descriptor became a true one.
enum class Cause : std::uint8_t {
  kMap,
  kFork,
  kExec,
  kRedirection,
  kPassing,
  kControl,
  kSplice,
  kAsynchronous,
  kPoll,
  kPath,
  kOpenOnMount,
  kWideStream,
  kRawCall,
  kProcessChange,
};
inline constexpr std::array kCauseNames{
    "mmap",
    "fork",
    "exec or spawn",
    "redirection",
    "descriptor passing",
    "ioctl, fcntl and the like",
    "splice, sendfile or copy",
    "asynchronous I/O",
    "poll or select",
    "used in a path, or by fchdir",
    "file open through the mount",
    "wide stream",
    "syscall()",
    "change of ids, limits or sandbox",
};

static_assert(kKindNames.size() == static_cast<std::size_t>(Kind::kOther) + 1);
static_assert(kDetourNames.size() == static_cast<std::size_t>(Detour::kNotServed) + 1);
static_assert(kCauseNames.size() == static_cast<std::size_t>(Cause::kProcessChange) + 1);

// A sentence from the first process that has one.
struct Remark {
  std::atomic<bool> is_taken;
  std::array<char, 511> text;  // Ends with a NUL.
};

struct Tally {
  using Count = std::atomic<std::uint64_t>;
  static constexpr std::uint64_t kMagic = 0x31'79'6c'6c'61'74'6d'70;  // "pmtally1"

  std::uint64_t magic = kMagic;
  Count programs{};  // That loaded the library.
  std::array<Count, kKindNames.size()> direct{};
  std::array<Count, kDetourNames.size()> detours{};
  std::array<Count, kCauseNames.size()> conversions{};
  Remark not_attached{};
  Remark not_protected{};
};

// The rest is for the library. Without --stats there is no tally, and nothing is counted.
inline constinit Tally* tally = nullptr;

inline void count(Kind kind) {
  if (tally != nullptr) ++tally->direct[static_cast<std::size_t>(kind)];
}
inline void count(Detour detour) {
  if (tally != nullptr) ++tally->detours[static_cast<std::size_t>(detour)];
}
inline void count(Cause cause) {
  if (tally != nullptr) ++tally->conversions[static_cast<std::size_t>(cause)];
}
void remark(Remark Tally::*which, std::string_view text);

}  // namespace pmfuse::preload
