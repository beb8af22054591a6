// Counts the shared pages that the kernel may have cached for writable files (writable_files.h).
//
// A store to such a page needs a new one when it is written back. Copying at each READ would undo
// the sharing of a file that is only read. So the pages are only counted, and each coffer's count
// is kept within its free space. That sets nothing aside: other writers can still take the space.
#pragma once

#include <atomic>
#include <mutex>
#include <span>
#include <unordered_map>

#include "volume/range_set.h"
#include "volume/volume.h"

namespace pmfuse {

class CopyBudget {
 public:
  explicit CopyBudget(Volume& engine) : engine_(engine) {}

  // Gives ENOSPC or EDQUOT if the coffer could not copy these too, and they are then not counted.
  Result<> add(Ino ino, std::span<const FileRange> parts);
  void remove(Ino ino, FileRange range);
  std::vector<FileRange> parts_of(Ino ino);

  bool is_empty() const { return is_empty_; }
  // These two are about the file's whole coffer.
  std::uint64_t counted_bytes(Ino ino);
  bool has_room_for(Ino ino, std::uint64_t more_bytes);

 private:
  struct File {
    CofferId coffer;
    RangeSet parts;
  };

  Volume& engine_;
  std::atomic<bool> is_empty_{true};
  std::mutex mutex_;  // Guards the rest. A leaf.
  std::unordered_map<Ino, File> files_;
  std::unordered_map<CofferId, std::uint64_t> bytes_by_coffer_;
};

}  // namespace pmfuse
