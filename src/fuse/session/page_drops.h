// The files whose pages the daemon has had the kernel drop, and what has been read since.
//
// write(2) copies its data into the page cache, unlocks the pages, and only then sends the WRITE.
// If the daemon drops those pages just then, and a READ overtakes the WRITE, the kernel keeps the
// old bytes for good. The kernel sends one such WRITE at a time for each file. So the first WRITE
// after a drop looks here, and has its range dropped again if a READ may have overtaken it.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <unordered_map>

namespace pmfuse {

class Handover;

class PageDrops {
 public:
  void begin(std::uint64_t ino);
  void end(std::uint64_t ino);

  // Call before reading [begin, end) for the page cache.
  void note_read(std::uint64_t ino, std::uint64_t begin, std::uint64_t end);
  // Call after storing a WRITE from the page cache. It clears the file's record.
  bool was_overtaken(std::uint64_t ino, std::uint64_t begin, std::uint64_t end);
  // No WRITE of the file is on its way.
  void forget(std::uint64_t ino) { was_overtaken(ino, 0, 0); }

  void carry(Handover& handover);

 private:
  struct File {
    unsigned running_drops = 0;
    std::uint64_t read_begin = UINT64_MAX;  // These two enclose every READ.
    std::uint64_t read_end = 0;
  };

  std::atomic<bool> is_empty_{true};
  std::mutex mutex_;  // Guards the table. A leaf.
  std::unordered_map<std::uint64_t, File> files_;
};

}  // namespace pmfuse
