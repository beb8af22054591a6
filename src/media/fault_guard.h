// Surviving a media error.
//
// Touching a poisoned line, or a page that a file no longer has, raises SIGBUS. Checking every
// access would slow them all. Instead the handler notes the page as lost, puts filler in its place
// and lets the access run again. The filler is 0xff, which is no valid pointer, checksum or state
// word, so metadata that was read from it counts as damaged; a reader of file data asks afterwards.
//
// A SIGBUS outside every guarded mapping goes to whatever handled it before.
#pragma once

#include <atomic>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <memory>

#include "media/mapping.h"

namespace pmfuse {

class FaultGuard {
 public:
  // `on_fault` runs in the signal handler, before the filler can be seen.
  FaultGuard(const Mapping& mapping, std::function<void()> on_fault);
  // No thread may still be using the mapping.
  ~FaultGuard();
  FaultGuard(const FaultGuard&) = delete;
  FaultGuard& operator=(const FaultGuard&) = delete;

  bool overlaps_lost(Offset offset, std::uint64_t bytes) const;

 private:
  struct Slot;

  static void handle(int signal, siginfo_t* info, void* context);
  bool absorb(Offset offset);

  static std::atomic<Slot*> slots_;

  const Mapping& mapping_;
  const std::function<void()> on_fault_;
  // A bit for each unit of the mapping's alignment. From calloc, so it takes no memory until used.
  const std::unique_ptr<std::uint64_t, decltype(&std::free)> lost_;
  Slot* slot_ = nullptr;
};

}  // namespace pmfuse
