#include "systems/engine_file_system.h"

#include <sys/stat.h>

namespace pmfuse::bench {

EngineFileSystem::EngineFileSystem(std::unique_ptr<Medium> medium, const MountOptions& options)
    : medium_(std::move(medium)), engine_(must(Volume::mount(*medium_, options))) {}

Handle EngineFileSystem::open(Handle directory, Name name) {
  return handle_of(must(engine_->lookup(ino_of(directory), name), "look up", name).ino);
}

Handle EngineFileSystem::create(Handle directory, Name name) {
  return handle_of(
      must(engine_->create(ino_of(directory), name, S_IFREG | 0644), "create", name).ino);
}

void EngineFileSystem::mkdir(Handle directory, Name name) {
  engine_->forget(
      must(engine_->create(ino_of(directory), name, S_IFDIR | 0755), "mkdir", name).ino);
}

void EngineFileSystem::rmdir(Handle directory, Name name) {
  must(engine_->rmdir(ino_of(directory), name), "rmdir", name);
}

void EngineFileSystem::unlink(Handle directory, Name name) {
  must(engine_->unlink(ino_of(directory), name), "unlink", name);
}

void EngineFileSystem::rename(Handle from, Name from_name, Handle to, Name to_name) {
  must(engine_->rename(ino_of(from), from_name, ino_of(to), to_name), "rename", from_name);
}

std::uint64_t EngineFileSystem::stat(Handle directory, Name path) {
  std::string_view rest = path;
  Stat found = must(engine_->lookup(ino_of(directory), take_component(rest)), "stat", path);
  while (!rest.empty()) {
    const Opened parent(*this, handle_of(found.ino));
    found = must(engine_->lookup(found.ino, take_component(rest)), "stat", path);
  }
  engine_->forget(found.ino);
  return found.size_bytes;
}

void EngineFileSystem::chmod(Handle directory, Name path, std::uint32_t permissions) {
  const Opened file(*this, open_path(directory, path));
  must(engine_->set_attributes(ino_of(file), {.mode = permissions}), "chmod", path);
}

void EngineFileSystem::list(Handle directory, Visit visit) {
  const auto emit = [&](const DirectoryEntry& entry) {
    if (entry.name != "." && entry.name != "..") visit(entry.name, S_ISDIR(entry.type));
    return true;
  };
  must(engine_->read_directory(ino_of(directory), 0, emit), "list a directory");
}

void EngineFileSystem::create_coffer(Handle directory, Name name) {
  must(engine_->admin().create_coffer(ino_of(directory), name, 0755, {}, {}), "create the coffer",
       name);
}

void EngineFileSystem::delete_coffer(Handle directory, Name name) {
  must(engine_->admin().delete_coffer(ino_of(directory), name, /*force=*/true), "delete the coffer",
       name);
}

std::size_t EngineFileSystem::read(Handle file, std::uint64_t offset, std::span<std::byte> buffer) {
  return must(engine_->read(ino_of(file), offset, buffer), "read");
}

void EngineFileSystem::write(Handle file, std::uint64_t offset, std::span<const std::byte> data) {
  if (must(engine_->write(ino_of(file), offset, data), "write") != data.size())
    fail(ENOSPC, "write");
}

void EngineFileSystem::truncate(Handle file, std::uint64_t size_bytes) {
  must(engine_->set_attributes(ino_of(file), {.size_bytes = size_bytes}), "truncate");
}

std::optional<Traffic> EngineFileSystem::traffic() {
  const Statistics statistics = engine_->statistics();
  return Traffic{statistics.medium, statistics.backlog_waits};
}

}  // namespace pmfuse::bench
