// Surviving a media error.
//
// Touching a poisoned line, or a page that a file no longer has, raises SIGBUS. The handler has two
// ways to go on.
//
// File data is touched inside access(). There the handler abandons the access, which is repeated a
// page at a time to learn which pages are bad. Only those are lost, and that costs no memory.
//
// Metadata is touched everywhere, and guarding each load would slow them all. There the handler
// puts filler in the place of the page, or of the device's whole unit of mapping, notes all that as
// lost, and lets the access run again. The filler is 0xff, which is no valid pointer, checksum or
// state word, so metadata that was read from it counts as damaged.
//
// A SIGBUS outside every guarded mapping goes to whatever handled it before.
#pragma once

#include <atomic>
#include <csignal>
#include <cstdint>
#include <functional>

#include "base/zeroed_array.h"
#include "media/device/mapping.h"

namespace pmfuse {

class FaultGuard {
 public:
  // `on_fault` runs whenever a page is lost, perhaps in the signal handler, before the filler can
  // be seen.
  FaultGuard(const Mapping& mapping, std::function<void()> on_fault);
  // No thread may still be using the mapping.
  ~FaultGuard();
  FaultGuard(const FaultGuard&) = delete;
  FaultGuard& operator=(const FaultGuard&) = delete;

  // See Medium::access_guarded.
  void access(Offset offset, std::uint64_t bytes, Medium::Access access) const;
  void mark_lost(Offset offset, std::uint64_t bytes) const;
  bool overlaps_lost(Offset offset, std::uint64_t bytes) const;

 private:
  struct Slot;

  static void handle(int signal, siginfo_t* info, void* context);
  bool absorb(Offset offset, const siginfo_t& info, void* context) const;

  static std::atomic<Slot*> slots_;

  const Mapping& mapping_;
  const std::function<void()> on_fault_;
  const ZeroedArray<std::uint64_t> lost_;  // A bit for each page.
  mutable std::atomic<bool> has_lost_{false};
  Slot* slot_ = nullptr;
};

}  // namespace pmfuse
