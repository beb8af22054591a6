// The kernel's open files in direct coffers.
//
// The kernel may have pages of a shared file only while the engine counts a cached open of it, for
// then clients send that file's I/O through the mount. Most opens are counted from the start. Those
// that are meant to bypass the page cache are counted only if they fill a page after all, which
// mmap, splice and F_SETFL let them do at any time.
//
// The pages are dropped before the last counted open stops counting, when nobody is using them.
// Having each open drop them would not do: the kernel could then read a page back while a write to
// it is still on its way, and keep the old bytes.
#pragma once

#include <condition_variable>
#include <mutex>
#include <unordered_map>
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
  bool may_have_pages(Ino ino);

  // Of the handle in any later request. Files outside direct coffers have handle 0.
  static bool is_shared(const fuse_file_info& file) { return file.fh != 0; }
  static bool is_direct_io(const fuse_file_info& file) { return (file.fh & kDirectIo) != 0; }

 private:
  // A handle is a serial number above these bits.
  static constexpr std::uint64_t kDirectIo = 1;
  static constexpr std::uint64_t kCountedAtOpen = 2;
  static constexpr std::uint64_t kHandleStep = 4;

  struct OpenFile {
    unsigned counted = 0;
    unsigned appenders = 0;  // With direct_io of their own accord.
    unsigned droppers = 0;   // Closes that are dropping the pages. New opens wait for them.
    std::unordered_set<std::uint64_t> uncounted;  // Handles.
  };

  std::uint64_t kind_of_open(const Session& session, Ino ino, int flags);

  Engine& engine_;
  std::mutex mutex_;  // Never held across a call to the engine or the kernel, which may wait.
  std::condition_variable dropped_;
  std::uint64_t last_handle_ = 0;
  std::unordered_map<Ino, OpenFile> files_;
};

}  // namespace pmfuse
