// A READ into the page cache of a writable file, when there is no space to set aside for its
// holes or its shared pages.
//
// The READ may stand for a store through a mapping. It is then refused, and the program gets
// SIGBUS. But reading must work on a full pool, so any other READ is served, and its pages
// are dropped again a moment later. Those who could store to them are paused for that moment
// (storer_holds.h). If one cannot be paused, the READ is refused after all.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <list>
#include <mutex>

#include <absl/functional/function_ref.h>

#include "core/fs/types.h"
#include "fuse/storer_holds.h"

namespace pmfuse {

class Handover;
class Request;

class FullPoolReads {
 public:
  enum Lack { kHoles, kCopies };  // What there is no space for.

  // Answers the request, with `serve` or an error. `flags` are those of the reader's open.
  void answer(Request request, Ino ino, FileRange range, int flags, int error, Lack lack,
              absl::FunctionRef<void()> serve);
  // Call before failing a WRITE of dirty pages, whatever the error.
  void signal_writers(Request request, Ino ino, FileRange lost, int error);
  // True during the moment for which that byte is cached with no space.
  bool is_cached_briefly(Ino ino, std::uint64_t offset);
  StorerHolds& holds() { return holds_; }
  std::uint64_t refused_faults() const { return refused_faults_; }

  void carry(Handover& handover);

 private:
  struct Unreserved {
    Ino ino;
    FileRange range;
  };

  void note_refusal(Ino ino, FileRange range, pid_t thread, int error);
  void serve_under_hold(Request request, Unreserved pages, int flags, int error);
  void serve_briefly(Request request, Unreserved pages, absl::FunctionRef<void()> serve);

  StorerHolds holds_;
  std::mutex mutex_;
  std::list<Unreserved> cached_;
  std::atomic<std::uint64_t> refused_faults_{0};
  std::atomic<Ino> last_logged_{0};
};

}  // namespace pmfuse
