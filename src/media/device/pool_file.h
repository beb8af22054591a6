// The file or device that holds a pool: open and locked, but not yet mapped. Every way in which a
// path can be unfit gets its own message here.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

#include "base/result.h"
#include "media/device/hardware.h"
#include "media/device/mapped_medium.h"
#include "media/device/system_files.h"

namespace pmfuse {

class PoolFile {
 public:
  // Uses `read_only`, `create_bytes`, `lock_wait`, `as_client` and `without_lock`. A file that this
  // creates, or sizes from empty, is provisional: unless keep() is called, the destructor puts back
  // what was there.
  static Outcome<PoolFile> open(const std::string& path, const OpenOptions& options);
  // For a pool that its daemon has examined already, which takes dozens of reads of sysfs. Takes no
  // lock, and knows neither the size nor the hardware.
  static Outcome<PoolFile> open_known(const std::string& path, PoolKind kind,
                                      std::uint64_t alignment_bytes);
  // For a file that the program before this one had open, with whatever lock it had taken. The file
  // counts as no larger than `size_bytes`.
  static Outcome<PoolFile> inherit(const std::string& path, Descriptor fd, bool read_only,
                                   std::uint64_t size_bytes);

  PoolFile(PoolFile&&) = default;
  PoolFile& operator=(PoolFile&&) = delete;
  ~PoolFile();

  // For a daemon: opens and locks the file anew, under the same descriptor number.
  Outcome<> reopen(bool read_only);

  void keep() { undo_ = Undo::kNothing; }
  bool is_provisional() const { return undo_ != Undo::kNothing; }

  const std::string& path() const { return path_; }
  int fd() const { return fd_.get(); }
  void replace_descriptor(Descriptor copy) { fd_ = std::move(copy); }
  bool is_read_only() const { return read_only_; }
  PoolKind kind() const { return kind_; }
  const Hardware& hardware() const { return hardware_; }
  std::uint64_t size_bytes() const { return size_bytes_; }
  // The smallest part of a mapping that can be replaced.
  std::uint64_t alignment_bytes() const { return alignment_bytes_; }

  // For a client, which learns from its daemon how large the pool can become. If the file has been
  // truncated since, the missing part is mapped anyway, and counts as bad pages.
  void expect_size(std::uint64_t bytes) { size_bytes_ = std::max(size_bytes_, bytes); }

  Outcome<> check_large_enough() const;
  // Gives the file that size, with all its space reserved. A failure changes neither its size nor
  // its contents. A device has only the size that it has.
  Outcome<> resize(std::uint64_t bytes);
  Outcome<> reserve_space() { return reserve(0, size_bytes_); }

  // What the file has by now, which another program may have changed.
  std::uint64_t present_bytes() const;
  // Whether the file could be given that size, with all its space reserved.
  Outcome<> check_room_for(std::uint64_t bytes) const;
  // See MappedMedium::enlarge.
  Outcome<> enlarge(std::uint64_t used_bytes, std::uint64_t bytes);

 private:
  enum class Undo { kNothing, kEmpty, kRemove };

  PoolFile(std::string path, Descriptor fd, bool read_only, Undo undo)
      : path_(std::move(path)), fd_(std::move(fd)), read_only_(read_only), undo_(undo) {}

  Outcome<> inspect();
  Outcome<> reserve(std::uint64_t from, std::uint64_t bytes);

  std::string path_;
  Descriptor fd_;
  bool read_only_;
  Undo undo_;
  PoolKind kind_ = PoolKind::kOrdinaryFile;
  Hardware hardware_;
  std::uint64_t size_bytes_ = 0;
  std::uint64_t alignment_bytes_ = kPageBytes;
};

// Refuses, without opening it, a path that exists but is neither a regular file nor devdax.
Outcome<> check_pool_type(const std::string& path);

}  // namespace pmfuse
