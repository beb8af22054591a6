// Any mounted file system, through system calls. A handle is a file descriptor. Names are resolved
// from an open directory, which spares the kernel a path walk that no in-process system pays.
#pragma once

#include <memory>

#include "base/descriptor.h"
#include "systems/file_system.h"

namespace pmfuse::bench {

class PosixFileSystem final : public FileSystem {
 public:
  // `owner` is whatever keeps the directory there, and is released last.
  explicit PosixFileSystem(std::string directory, std::shared_ptr<void> owner = nullptr);

  Handle root() override { return Handle(root_.get()); }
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
  void create_coffer(Handle directory, Name name) override;
  void delete_coffer(Handle directory, Name name) override;
  std::size_t read(Handle file, std::uint64_t offset, std::span<std::byte> buffer) override;
  void write(Handle file, std::uint64_t offset, std::span<const std::byte> data) override;
  void truncate(Handle file, std::uint64_t size_bytes) override;
  void fsync(Handle file) override;
  void drop_cache(Handle file) override;
  void drain() override;

  bool serves_many_processes() const override { return true; }
  Handle open_to_append(Handle directory, Name name) override;

 private:
  const std::shared_ptr<void> owner_;
  const std::string path_;
  const Descriptor root_;
  bool is_pmfuse_ = false;
};

}  // namespace pmfuse::bench
