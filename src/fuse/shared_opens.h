// The kernel's open files in direct coffers.
//
// The kernel may have pages of a shared file only while the engine counts a cached open of it, for
// then clients send that file's I/O through the mount. So an open is counted before its first page
// is filled, and the pages are dropped before it stops counting. Most opens are counted from the
// start. Those that are meant to bypass the page cache are counted only if they use it after all,
// which mmap, splice and F_SETFL let them do at any time.
#pragma once

#include <atomic>
#include <mutex>
#include <unordered_set>

#include "engine/engine.h"
#include "fuse/session/session.h"

namespace pmfuse {

class SharedOpens {
 public:
  explicit SharedOpens(Engine& engine) : engine_(engine) {}

  // Fills in the reply to an open of a shared file.
  Result<> open(const Session& session, Ino ino, fuse_file_info& file);
  Result<> count_as_cached(Ino ino, const fuse_file_info& file);
  void close(Session& session, Ino ino, const fuse_file_info& file);

  // Of the handle in any later request. Files outside direct coffers have handle 0.
  static bool is_shared(const fuse_file_info& file) { return file.fh != 0; }
  static bool is_direct_io(const fuse_file_info& file) { return (file.fh & kDirectIo) != 0; }

 private:
  // A handle is a serial number above these bits.
  static constexpr std::uint64_t kDirectIo = 1;
  static constexpr std::uint64_t kCountedAtOpen = 2;
  static constexpr std::uint64_t kFirstHandle = 4;

  Engine& engine_;
  std::atomic<std::uint64_t> next_handle_{kFirstHandle};
  std::mutex mutex_;  // Never held across a call to the engine, which may wait.
  std::unordered_set<std::uint64_t> counted_later_;
};

}  // namespace pmfuse
