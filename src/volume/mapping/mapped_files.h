// The books that a volume keeps for its mapped files. They are in DRAM alone: after a crash no
// mapping is left, and reclaim needs only the flag in the inode.
#pragma once

#include <atomic>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "core/alloc/extent_table.h"
#include "volume/range_set.h"

namespace pmfuse {

class Handover;

// Guarded by the file's inode lock. The first two only grow, until the last mapping has ended.
struct MappedFile {
  // See Host::note_mapped_space().
  void note_space(FileRange range, std::uint64_t size_bytes, bool is_wanted);

  RangeSet ranges;    // Every page here is written, and stays where it is.
  RangeSet writable;  // Those of them where a program may have stored.
  // Whole pages that the file would not have, were it not mapped: holes that were filled, and what
  // has been punched or cut off since.
  RangeSet spare;
  std::uint64_t stamped_time = 0;  // The modification time that the last writable mapping set.
};

class MappedFiles {
 public:
  explicit MappedFiles(const ExtentTable& extents) : extents_(extents) {}

  // Using what find() returns needs the file's lock, and the other two need it for writing.
  MappedFile* find(Offset inode);
  MappedFile& add(Offset inode);
  void remove(Offset inode);

  bool is_empty() const { return is_empty_; }
  bool has_any_in(CofferId coffer);
  std::vector<Offset> inodes();

  // Held while clients are halted to free an extent, since halts do not nest. It comes before any
  // coffer's lock.
  std::mutex cleaning_mutex;

  void carry(Handover& handover);

 private:
  const ExtentTable& extents_;
  std::atomic<bool> is_empty_{true};
  std::mutex mutex_;  // Guards the table. A leaf.
  std::unordered_map<Offset, MappedFile> files_;
};

}  // namespace pmfuse
