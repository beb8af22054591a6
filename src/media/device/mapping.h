// A pool's mapping in the address space.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <set>
#include <thread>

#include "base/result.h"
#include "media/device/pool_file.h"

namespace pmfuse {

class Mapping {
 public:
  // Maps all of the file, at a multiple of the extent size so that huge pages can back it. If
  // `is_lazy`, only reserves the addresses for map_extent(). Those up to `limit_bytes` are
  // reserved for extend(), except on a device, which cannot be enlarged while it is open.
  static Outcome<std::unique_ptr<Mapping>> create(const PoolFile& file, bool is_lazy = false,
                                                  std::uint64_t limit_bytes = 0);
  ~Mapping();
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;

  std::byte* base() const { return base_; }
  // The file's size, rounded up to its alignment.
  std::uint64_t size_bytes() const { return size_bytes_; }
  std::uint64_t limit_bytes() const { return limit_bytes_; }
  std::uint64_t alignment_bytes() const { return alignment_bytes_; }

  // Maps what the file has gained. start_prefault() then goes on where it was.
  Outcome<> extend(const PoolFile& file);
  // Maps all of the reopened file over the old mapping, private copies included.
  void remap(const PoolFile& file);
  // See MappedMedium::map_extent.
  bool map_extent(int fd, std::uint64_t extent, int key);
  // See Medium::make_private. On a device whose alignment is larger than an extent, copies one
  // whole unit of that alignment.
  bool make_private(Offset offset);
  // Reading a hole of a file on tmpfs takes a page, and faults if the tmpfs is full. If `offset` is
  // in such a hole of a read-only pool, this maps zeros there. Safe in a signal handler.
  [[nodiscard]] bool cover_hole(Offset offset) const;

  void prefault();
  void start_prefault();
  // Leaves alone the ranges that are `is_lost`, where private pages stand in for the file's.
  void drop_page_tables(absl::FunctionRef<bool(Offset, std::uint64_t)> is_lost);

 private:
  Mapping(std::byte* base, std::uint64_t size_bytes, std::uint64_t limit_bytes,
          const PoolFile& file);

  void stop_prefault();

  std::byte* const base_;
  std::uint64_t size_bytes_;
  const std::uint64_t limit_bytes_;
  const std::uint64_t alignment_bytes_;
  const PoolKind kind_;
  bool read_only_;
  const int fd_;  // The file's. Used only if it is read-only, and then it outlives the mapping.

  std::mutex private_mutex_;
  std::set<Offset> private_parts_;

  std::atomic<std::uint64_t> prefaulted_extents_{0};
  std::atomic<bool> stopping_{false};
  std::thread prefaulter_;
};

// For mapping part of a pool of that kind at a fixed address.
int flags_for(PoolKind kind);
// Claims `bytes` of address space at a multiple of `alignment`. Null if there is none.
std::byte* reserve_addresses(std::uint64_t bytes, std::uint64_t alignment);

// Puts private memory over [at, at + bytes) in one step, so that no thread sees it half filled. The
// memory holds a copy of `contents`, or 0xff bytes if that is null. Safe in a signal handler.
bool replace_pages(std::byte* at, std::size_t bytes, const std::byte* contents);

}  // namespace pmfuse
