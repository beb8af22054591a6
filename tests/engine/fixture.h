// An engine on a real pool, and shorthands for the calls that tests make most.
#pragma once

#include <sys/stat.h>

#include <memory>
#include <string>
#include <vector>

#include <gmock/gmock.h>

#include "media/device/mapped_medium.h"
#include "support/test_pool.h"
#include "volume/coffer.h"
#include "volume/volume.h"

namespace pmfuse {

// The value of a call that must succeed.
template <class T>
T must(Result<T> result, int line = __builtin_LINE()) {
  if (!result)
    throw std::runtime_error("line " + std::to_string(line) + ": " +
                             strerrorname_np(result.error()));
  return unwrap(std::move(result));
}

// The errno of a call, or 0.
template <class T>
int error_of(const Result<T>& result) {
  return result ? 0 : result.error();
}

// Bytes that differ from place to place and from seed to seed, and are never zero.
std::string pattern(std::size_t bytes, unsigned seed = 1);

class EngineTest : public testing::Test {
 protected:
  static constexpr std::uint64_t kMiB = 1 << 20;
  // No persister thread: records stay pending until the test says.
  static constexpr MountOptions kByHand{.persisters = 0};

  // Formats a pool whose free space is full of junk, and mounts it. Unless `backing` says
  // otherwise, the pool may be a larger device.
  void start(const MountOptions& options = {}, std::uint64_t bytes = 32 * kMiB,
             TestPool::Backing backing = TestPool::kAny);
  // Unmounts, has fsck look at the pool, and mounts again.
  void remount(const MountOptions& options = {});
  // The same, but the engine dies with whatever it had pending.
  void kill_and_remount(const MountOptions& options = {});
  // For a test that has unmounted by itself.
  void mount(const MountOptions& options = {});
  void TearDown() override;

  Ino create(Ino directory, std::string_view name, std::uint32_t mode = S_IFREG | 0644);
  Ino mkdir(Ino directory, std::string_view name) {
    return create(directory, name, S_IFDIR | 0755);
  }
  // Holds no reference afterwards.
  Result<Stat> stat(Ino directory, std::string_view name);
  Result<std::size_t> try_write(Ino ino, std::uint64_t offset, std::string_view data);
  void write(Ino ino, std::uint64_t offset, std::string_view data);
  std::string read(Ino ino, std::uint64_t offset, std::size_t bytes);
  std::string content(Ino ino);
  void truncate(Ino ino, std::uint64_t size_bytes);
  std::vector<std::string> list(Ino directory);  // Sorted, without "." and "..".
  void remove_all(Ino directory);
  std::uint64_t free_pages() { return must(engine->space()).free_pages; }

  std::unique_ptr<TestPool> pool;
  std::unique_ptr<MappedMedium> medium;
  MakeCofferFactory factory = private_coffers;
  std::unique_ptr<Volume> engine;

 private:
  void expect_sound(bool may_leak);
};

}  // namespace pmfuse
