#include "systems/engine_file_system.h"

#include <sys/stat.h>

namespace pmfuse::bench {

EngineFileSystem::EngineFileSystem(std::unique_ptr<Medium> medium, const MountOptions& options)
    : medium_(std::move(medium)), engine_(must(Engine::mount(*medium_, options))) {}

Handle EngineFileSystem::open(Handle directory, Name name) {
  return Handle{must(engine_->lookup(Ino(directory), name), "look up", name).ino};
}

Handle EngineFileSystem::create(Handle directory, Name name) {
  return Handle{must(engine_->create(Ino(directory), name, S_IFREG | 0644), "create", name).ino};
}

void EngineFileSystem::mkdir(Handle directory, Name name) {
  engine_->forget(must(engine_->create(Ino(directory), name, S_IFDIR | 0755), "mkdir", name).ino);
}

void EngineFileSystem::rmdir(Handle directory, Name name) {
  must(engine_->rmdir(Ino(directory), name), "rmdir", name);
}

void EngineFileSystem::unlink(Handle directory, Name name) {
  must(engine_->unlink(Ino(directory), name), "unlink", name);
}

void EngineFileSystem::rename(Handle from, Name from_name, Handle to, Name to_name) {
  must(engine_->rename(Ino(from), from_name, Ino(to), to_name), "rename", from_name);
}

std::uint64_t EngineFileSystem::stat(Handle directory, Name path) {
  std::string_view rest = path;
  Stat found = must(engine_->lookup(Ino(directory), take_component(rest)), "stat", path);
  while (!rest.empty()) {
    const Opened parent(*this, Handle{found.ino});
    found = must(engine_->lookup(found.ino, take_component(rest)), "stat", path);
  }
  engine_->forget(found.ino);
  return found.size_bytes;
}

void EngineFileSystem::list(Handle directory, Visit visit) {
  const auto emit = [&](const DirectoryEntry& entry) {
    if (entry.name != "." && entry.name != "..") visit(entry.name, S_ISDIR(entry.type));
    return true;
  };
  must(engine_->read_directory(Ino(directory), 0, emit), "list a directory");
}

void EngineFileSystem::create_coffer(Handle directory, Name name) {
  must(engine_->create_coffer(Ino(directory), name, 0755, {}, {}), "create the coffer", name);
}

void EngineFileSystem::delete_coffer(Handle directory, Name name) {
  must(engine_->delete_coffer(Ino(directory), name, /*force=*/true), "delete the coffer", name);
}

std::size_t EngineFileSystem::read(Handle file, std::uint64_t offset, std::span<std::byte> buffer) {
  return must(engine_->read(Ino(file), offset, buffer), "read");
}

void EngineFileSystem::write(Handle file, std::uint64_t offset, std::span<const std::byte> data) {
  if (must(engine_->write(Ino(file), offset, data), "write") != data.size()) fail(ENOSPC, "write");
}

void EngineFileSystem::truncate(Handle file, std::uint64_t size_bytes) {
  must(engine_->set_attributes(Ino(file), {.size_bytes = size_bytes}), "truncate");
}

std::optional<Traffic> EngineFileSystem::traffic() {
  const Statistics statistics = engine_->statistics();
  return Traffic{statistics.medium, statistics.backlog_waits};
}

}  // namespace pmfuse::bench
