// libpmfuse.so, through its C API. That takes whole paths, so the handle of a directory is its
// path, and every call pays for putting a path together and for walking it.
#pragma once

#include <functional>
#include <memory>

#include "pmfuse/pmfuse.h"
#include "systems/file_system.h"

namespace pmfuse::bench {

class LibraryFileSystem final : public FileSystem {
 public:
  // `place` is a pool, or with a `daemon` to keep alive, a direct coffer.
  LibraryFileSystem(std::string place, unsigned flags, std::shared_ptr<void> daemon = nullptr);
  ~LibraryFileSystem() override { pmfuse_release(fs_); }

  Handle root() override;
  Handle open_directory(Handle directory, Name name) override;
  Handle open(Handle directory, Name name) override;
  Handle create(Handle directory, Name name) override;
  void close(Handle handle) override;
  void mkdir(Handle directory, Name name) override;
  void rmdir(Handle directory, Name name) override;
  void unlink(Handle directory, Name name) override;
  void rename(Handle from, Name from_name, Handle to, Name to_name) override;
  std::uint64_t stat(Handle directory, Name path) override;
  Handle open_path(Handle directory, Name path) override { return open(directory, path); }
  void chmod(Handle directory, Name path, std::uint32_t permissions) override;
  void list(Handle directory, Visit visit) override;
  std::size_t read(Handle file, std::uint64_t offset, std::span<std::byte> buffer) override;
  void write(Handle file, std::uint64_t offset, std::span<const std::byte> data) override;
  void truncate(Handle file, std::uint64_t size_bytes) override;
  void fsync(Handle file) override;
  void drain() override;

  bool serves_many_processes() const override { return daemon_ != nullptr; }
  void join_from_child() override { start(); }
  Handle open_to_append(Handle directory, Name name) override;

 private:
  void start();
  Handle open_file(Handle directory, Name name, int flags);

  const std::shared_ptr<void> daemon_;
  const std::string place_;
  const unsigned flags_;
  const std::string root_ = "/";
  pmfuse_fs* fs_ = nullptr;
};

}  // namespace pmfuse::bench
