// An open file description: a reference to an inode, the flags it was opened with, and an offset.
//
// The caller must serialize the calls that use the offset. The other calls are thread-safe. A call
// that gives kCachedElsewhere has moved neither data nor the offset. For fchmod and its like, give
// Vfs {ino(), "", directory()} and AT_EMPTY_PATH.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <span>
#include <string>

#include "direct/vfs/inode_ref.h"
#include "direct/vfs/kernel_view.h"

namespace pmfuse::client {

class OpenFile {
 public:
  // `type` is the S_IFMT bits. `directory` is where the inode was found, or 0 if that is not known.
  OpenFile(InodeRef inode, mode_t type, int flags, KernelView* kernel = nullptr, Ino directory = 0);
  ~OpenFile();
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;

  // The next nine functions do not call the engine, and so need no Attachment::Call. The
  // destructor does call it, unless abandon() came first.
  Ino ino() const { return inode_.ino(); }
  Ino directory() const { return directory_; }
  mode_t type() const { return type_; }
  int flags() const { return flags_.load(std::memory_order_relaxed); }  // As F_GETFL.
  bool is_writable() const;
  off_t offset() const { return offset_; }
  void set_offset(off_t offset) { offset_ = offset; }
  // The process also has the file open through the mount, and will not use that meanwhile.
  void note_own_open() { has_own_open_ = true; }
  void abandon() {
    inode_.abandon();
    kernel_ = nullptr;
  }

  Result<> set_flags(int wanted);  // As F_SETFL.
  Result<Stat> stat() const;
  // Refuses unless the content may be changed directly. The calls that change it do this
  // themselves.
  Result<> claim(std::size_t bytes = 0) const;

  // The next four functions use and move the offset.
  Result<std::size_t> read(std::span<std::byte> buffer);
  Result<std::size_t> write(std::span<const std::byte> data);
  Result<off_t> seek(off_t offset, int whence);
  // Lists a directory until `emit` returns false, which leaves that entry for the next call. `emit`
  // must not call the engine.
  Result<> list(absl::FunctionRef<bool(const DirectoryEntry&)> emit);

  Result<std::size_t> read_at(std::span<std::byte> buffer, off_t offset) const;
  // As on Linux, O_APPEND wins over `offset`.
  Result<std::size_t> write_at(std::span<const std::byte> data, off_t offset) const;
  // As copy_file_range, from another regular file of the coffer. The caller has checked the modes.
  // It may give kCachedElsewhere after copying part, which does no harm when it is done again.
  Result<std::size_t> copy_from(const OpenFile& source, off_t source_offset, off_t offset,
                                std::size_t bytes) const;
  Result<> truncate(off_t size) const;
  Result<> allocate(int mode, off_t offset, off_t bytes) const;
  Result<> sync() const;

  std::string path;          // For whoever opened it: from the root, at the time. Only a hint.
  bool was_created = false;  // By this open.

 private:
  Engine& engine() const { return inode_.engine(); }
  bool is_readable() const;
  Result<Appended> put(std::span<const std::byte> data, off_t offset) const;

  InodeRef inode_;
  KernelView* kernel_;
  const Ino directory_;
  bool has_own_open_ = false;
  const mode_t type_;
  std::atomic<int> flags_;
  off_t offset_ = 0;
};

}  // namespace pmfuse::client
