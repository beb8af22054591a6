// Keeps the invariant of writable_files.h for shared pages (core/fs/clone.h). A store to one needs
// a new page when it is written back. Copying at each READ would undo the sharing of a file that is
// only read, so a READ sets a standby page aside instead (volume/standby_pages.h).
//
// A WRITE takes free space while there is any, and otherwise the standby page. The others are given
// back at the file's last close, and when space is short: the kernel first drops those pages, so
// the next store needs a READ again. sharing_windows.h sees to pages that become shared while
// cached.
#pragma once

#include <atomic>
#include <mutex>
#include <unordered_map>

#include "fuse/writable_files.h"
#include "volume/standby_pages.h"

namespace pmfuse {

class Handover;

class CopySpace {
 public:
  CopySpace(Volume& engine, WritableFiles& files, HelperThreads& helpers)
      : engine_(engine), files_(files), helpers_(helpers) {}

  // Before the kernel caches the range. Does nothing for a file that is not writable.
  Result<> set_aside(Session& session, Ino ino, FileRange range);
  // Engine::write(), for any WRITE.
  Result<std::size_t> write(Ino ino, std::uint64_t offset, std::span<const std::byte> data,
                            bool keep_times = false);
  // From WritableFiles::close().
  void note_last_close(Ino ino);
  // For any request that has run out of space.
  void give_back_all(Session& session);

  bool is_empty() const { return standby_bytes_ == 0; }
  std::uint64_t standby_pages_in(CofferId coffer);

  void carry(Handover& handover);

 private:
  // Used only within WritableFiles::while_open(), which locks it.
  struct File {
    StandbyPages standby;
    RangeSet dropping;  // Those whose pages are being dropped, and have not been read again.
    std::uint64_t counted_bytes = 0;  // Of `standby`, for other threads. Guarded by the mutex.
  };

  File* find(Ino ino);
  std::vector<Ino> inodes(std::optional<CofferId> coffer);
  // Does nothing unless the file has had standby pages since it was opened.
  void change(Ino ino, absl::FunctionRef<void(File&)> edit);
  void count(File& file);
  void give_back(Session& session, Ino ino, absl::FunctionRef<bool()> may_drop);
  void limit_standby(Session& session, CofferId coffer);

  Volume& engine_;
  WritableFiles& files_;
  HelperThreads& helpers_;
  std::mutex give_back_mutex_;  // Held while giving back.
  std::mutex mutex_;            // Guards the table. A leaf.
  std::unordered_map<Ino, File> by_inode_;
  std::atomic<std::uint64_t> standby_bytes_{0};
  std::atomic<std::uint64_t> bytes_since_look_{0};
};

}  // namespace pmfuse
