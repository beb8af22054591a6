// Reads ahead across files. A program such as grep -r or git add opens one small file after another
// and reads each, which costs a READ for every file. That holds even for one that has just been
// written, since the kernel keeps no page that a write has filled only in part.
//
// So once a thread has done that several times in a row, the daemon puts each file's content into
// the page cache before it answers the OPEN. That counts as a read, for the access time.
//
// The kernel takes such content blindly, so none that is newer may be there or on its way. The open
// must be the file's only one, and others wait (open_files.h). The engine's lock, which is held
// meanwhile, keeps a truncate or a repair from coming between the reading and the storing.
#pragma once

#include <fuse_lowlevel.h>

#include <array>
#include <mutex>

#include "base/zeroed_array.h"
#include "core/fs/inode_bits.h"
#include "volume/volume.h"

namespace pmfuse {

class Request;

// All its state is a hint, which a restart may lose.
class EarlyReads {
 public:
  explicit EarlyReads(Volume& engine);

  // Before the reply to an OPEN that has been counted. It may mark the handle.
  void note_open(Request request, Ino ino, fuse_file_info& file);
  // For a READ into the page cache.
  void note_read(Ino ino, pid_t thread);
  // The file has been written, or the kernel has forgotten it.
  void note_uncached(Ino ino);

 private:
  struct Reader {
    pid_t thread = 0;
    Ino awaited = 0;      // What it has opened, and has yet to read.
    unsigned streak = 0;  // How many files in a row it has read, or is taken to have.
  };

  bool is_likely_to_read(Ino ino, pid_t thread);
  void fill_cache(Request request, const Stat& before, fuse_file_info& file);

  Volume& engine_;
  const Pool& pool_;
  ZeroedArray<std::atomic<std::uint64_t>> words_;
  const InodeBits cached_{words_.data()};  // The files that have been read since they were written.
  std::mutex mutex_;                       // Guards the readers. A leaf.
  std::array<Reader, 64> readers_;         // By thread, modulo their number.
};

}  // namespace pmfuse
