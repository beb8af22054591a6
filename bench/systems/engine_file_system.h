// pmfuse's engine, called in process. A handle is an inode number that holds a reference.
#pragma once

#include <memory>

#include "systems/file_system.h"
#include "volume/volume.h"

namespace pmfuse::bench {

class EngineFileSystem final : public FileSystem {
 public:
  // `medium` holds a formatted pool.
  EngineFileSystem(std::unique_ptr<Medium> medium, const MountOptions& options);

  Handle root() override { return handle_of(kRootIno); }
  Handle open_directory(Handle directory, Name name) override { return open(directory, name); }
  Handle open(Handle directory, Name name) override;
  Handle create(Handle directory, Name name) override;
  void close(Handle handle) override { engine_->forget(ino_of(handle)); }
  void mkdir(Handle directory, Name name) override;
  void rmdir(Handle directory, Name name) override;
  void unlink(Handle directory, Name name) override;
  void rename(Handle from, Name from_name, Handle to, Name to_name) override;
  std::uint64_t stat(Handle directory, Name path) override;
  void chmod(Handle directory, Name path, std::uint32_t permissions) override;
  void list(Handle directory, Visit visit) override;
  void create_coffer(Handle directory, Name name) override;
  void delete_coffer(Handle directory, Name name) override;
  std::size_t read(Handle file, std::uint64_t offset, std::span<std::byte> buffer) override;
  void write(Handle file, std::uint64_t offset, std::span<const std::byte> data) override;
  void truncate(Handle file, std::uint64_t size_bytes) override;
  void fsync(Handle file) override { must(engine_->fsync(ino_of(file)), "fsync"); }
  void drain() override { must(engine_->sync(), "sync"); }
  std::optional<Traffic> traffic() override;

  Volume& engine() { return *engine_; }

 private:
  static Handle handle_of(std::uint64_t number) { return Handle{number}; }
  static Ino ino_of(Handle handle) { return static_cast<std::uint64_t>(handle); }

  std::unique_ptr<Medium> medium_;
  std::unique_ptr<Volume> engine_;
};

}  // namespace pmfuse::bench
