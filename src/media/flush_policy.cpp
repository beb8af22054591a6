#include "media/flush_policy.h"

#include <algorithm>
#include <array>

#include <fmt/core.h>

namespace pmfuse {
namespace {

constexpr std::array<std::string_view, 4> kModeNames = {"auto", "cacheline", "none", "msync"};

std::string_view memory_of(const Hardware& hardware) {
  switch (hardware.persistence) {
    case Persistence::kVolatile:
      return "volatile memory";
    case Persistence::kEmulated:
      return "DRAM (emulated PM)";
    case Persistence::kCpuCache:
      return hardware.is_optane ? "Optane with eADR" : "persistent memory with eADR";
    default:
      return hardware.is_optane ? "Optane" : "persistent memory";
  }
}

}  // namespace

Outcome<FlushMode> parse_flush_mode(std::string_view text) {
  const auto* found = std::ranges::find(kModeNames, text);
  if (found != kModeNames.end()) return static_cast<FlushMode>(found - kModeNames.begin());
  return problem(
      EINVAL, fmt::format("'{}' is not a way to flush; use auto, cacheline, none or msync", text));
}

std::string_view name_of(FlushMode mode) { return kModeNames[static_cast<std::size_t>(mode)]; }

std::string_view name_of(PoolKind kind) {
  static constexpr std::array kNames = {"devdax", "dax-file", "memory-file", "ordinary-file"};
  return kNames[static_cast<std::size_t>(kind)];
}

Outcome<FlushMode> choose_flush_mode(FlushMode wanted, PoolKind kind, const Hardware& hardware) {
  if (wanted == FlushMode::kMsync && kind == PoolKind::kDevDax) {
    return problem(
        EINVAL,
        "flush=msync cannot work on a devdax device, which has no msync; leave the option out");
  }
  if (wanted != FlushMode::kAuto) return wanted;
  if (kind == PoolKind::kOrdinaryFile) return FlushMode::kMsync;
  // A file in memory gains nothing from flushes, but should cost what the real thing costs.
  return hardware.persistence == Persistence::kCpuCache ? FlushMode::kNone : FlushMode::kCacheLine;
}

WriteSplit choose_write_split(WriteSplit wanted, const Hardware& hardware) {
  if (wanted != WriteSplit::kAuto) return wanted;
  return hardware.is_optane ? WriteSplit::kAdaptive : WriteSplit::kOff;
}

std::string describe_backing(PoolKind kind, const Hardware& hardware) {
  if (kind == PoolKind::kMemoryFile) return "file on tmpfs (emulated PM)";
  if (kind == PoolKind::kOrdinaryFile) return "ordinary file";
  return fmt::format("{} on {}", kind == PoolKind::kDevDax ? "devdax device" : "DAX file",
                     memory_of(hardware));
}

std::string_view describe_flushing(FlushMode mode) {
  if (mode == FlushMode::kMsync) return "one msync per batch";
  return mode == FlushMode::kNone ? "no flushes" : "cache-line flushes";
}

std::string_view describe_power_cut(FlushMode mode, PoolKind kind, const Hardware& hardware) {
  constexpr std::string_view kSafe = "a power cut loses only recent changes that were not fsynced";
  if (kind == PoolKind::kMemoryFile) return "a power cut or a reboot loses everything";
  if (kind == PoolKind::kOrdinaryFile) {
    return mode == FlushMode::kMsync ? kSafe : "without msync, a power cut can corrupt the pool";
  }
  if (hardware.persistence >= Persistence::kEmulated) return "a power cut loses everything";
  if (mode == FlushMode::kNone && hardware.persistence != Persistence::kCpuCache) {
    return "the platform reports no eADR, so a power cut can corrupt the pool";
  }
  if (hardware.persistence == Persistence::kUnknown) {
    return "a power cut loses only recent changes that were not fsynced, if the platform has ADR, "
           "which it does not report";
  }
  return kSafe;
}

}  // namespace pmfuse
