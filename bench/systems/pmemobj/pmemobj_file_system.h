// The transactional baseline: a synchronous file system in which each change is one libpmemobj
// transaction. It promises what pmfuse does with `-o sync`, and like it overwrites data in place.
//
// It has only what the workloads use. With no hard links, owners, checksums or reference counts to
// keep, it does less work than pmfuse, not more.
#pragma once

#include <array>

#include "base/locks.h"
#include "systems/file_system.h"
#include "systems/pmemobj/structures.h"

namespace pmfuse::bench {

class PmemobjFileSystem final : public FileSystem {
 public:
  PmemobjFileSystem(const std::string& path, Heap::Start start);

  Handle root() override { return handle_of(heap_.root()); }
  Handle open_directory(Handle directory, Name name) override { return open(directory, name); }
  Handle open(Handle directory, Name name) override;
  Handle create(Handle directory, Name name) override;
  void close(Handle /*handle*/) override {}
  void mkdir(Handle directory, Name name) override;
  void rmdir(Handle directory, Name name) override;
  void unlink(Handle directory, Name name) override;
  void rename(Handle from, Name from_name, Handle to, Name to_name) override;
  std::uint64_t stat(Handle directory, Name path) override;
  void chmod(Handle directory, Name path, std::uint32_t permissions) override;
  void list(Handle directory, Visit visit) override;
  std::size_t read(Handle file, std::uint64_t offset, std::span<std::byte> buffer) override;
  void write(Handle file, std::uint64_t offset, std::span<const std::byte> data) override;
  void truncate(Handle file, std::uint64_t size_bytes) override;
  void fsync(Handle /*file*/) override {}
  void drain() override {}
  std::optional<Traffic> traffic() override;

  std::uint64_t count_objects() const { return heap_.count_objects(); }

 private:
  static Handle handle_of(std::uint64_t number) { return Handle{number}; }

  struct alignas(kLineBytes) Stripe {
    Lock lock;
  };

  ObjInode& inode_of(Handle handle) const {
    return heap_.at<ObjInode>(static_cast<std::uint64_t>(handle));
  }
  HashDirectory entries_of(Handle directory) const { return {heap_, inode_of(directory)}; }
  PageTree pages_of(Handle file) const { return {heap_, inode_of(file)}; }
  Lock& lock_of(Handle handle);

  Handle look_up(Handle directory, std::string_view name);
  Handle make(Handle directory, Name name, std::uint32_t mode);
  void remove(Handle directory, Name name, bool is_directory);
  void erase(Transaction& transaction, Handle directory, Name name, bool is_directory);
  bool try_overwrite(Handle file, std::uint64_t offset, std::span<const std::byte> data);
  void zero_tail(Handle file, std::uint64_t until);

  Heap heap_;
  std::array<Stripe, 1024> stripes_;  // In DRAM, which is cheaper than libpmemobj's own locks.
};

}  // namespace pmfuse::bench
