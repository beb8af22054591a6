// Not a file system: libpmem2's copy into the pool and nothing else, which is as fast as a large
// durable write can be. Each file is a fixed slice of the pool, and names are ignored.
#pragma once

#include <atomic>

#include "media/device/mapping.h"
#include "media/device/pmem2.h"
#include "systems/file_system.h"

namespace pmfuse::bench {

class BareCopy final : public FileSystem {
 public:
  BareCopy(const std::string& pool, unsigned file_count, bool flush_caches)
      : file_(must(PoolFile::open(pool, {}))),
        mapping_(must(Mapping::create(file_))),
        pmem2_(must(Pmem2::attach(file_, flush_caches))),
        file_count_(file_count),
        slice_bytes_(mapping_->size_bytes() / file_count / kPageBytes * kPageBytes) {
    mapping_->prefault();
  }

  Handle create(Handle, Name) override { return Handle{created_++ % file_count_}; }
  void write(Handle file, std::uint64_t offset, std::span<const std::byte> data) override {
    pmem2_.routines.stream(at(file, offset, data.size()), data.data(), data.size());
    pmem2_.routines.drain();
  }
  std::size_t read(Handle file, std::uint64_t offset, std::span<std::byte> buffer) override {
    std::memcpy(buffer.data(), at(file, offset, buffer.size()), buffer.size());
    return buffer.size();
  }

  Handle root() override { return {}; }
  Handle open_directory(Handle, Name) override { return {}; }
  Handle open(Handle, Name) override { return {}; }
  void close(Handle) override {}
  void mkdir(Handle, Name) override {}
  void rmdir(Handle, Name) override {}
  void unlink(Handle, Name) override {}
  void rename(Handle, Name, Handle, Name) override {}
  std::uint64_t stat(Handle, Name) override { return 0; }
  void chmod(Handle, Name, std::uint32_t) override {}
  void list(Handle, Visit) override {}
  void truncate(Handle, std::uint64_t) override {}
  void fsync(Handle) override {}
  void drain() override {}

 private:
  std::byte* at(Handle file, std::uint64_t offset, std::size_t bytes) const {
    if (offset + bytes > slice_bytes_) fail(ENOSPC, "copy");
    return mapping_->base() + std::uint64_t(file) * slice_bytes_ + offset;
  }

  const PoolFile file_;
  const std::unique_ptr<Mapping> mapping_;
  const Pmem2 pmem2_;
  const unsigned file_count_;
  const std::uint64_t slice_bytes_;
  std::atomic<std::uint64_t> created_{0};
};

}  // namespace pmfuse::bench
