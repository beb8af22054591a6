// Tests of direct mappings. A body runs in a new process under `pmfusectl run --dax`, whose working
// directory is a new coffer with a quota of 48 MiB.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <gmock/gmock.h>

#include "support/mounted_pool.h"

namespace pmfuse::mmap_test {

inline constexpr std::size_t kPage = 4096;
inline constexpr std::size_t kMiB = 1 << 20;
inline constexpr int kReadWrite = PROT_READ | PROT_WRITE;
inline constexpr int kSync = MAP_SHARED_VALIDATE | MAP_SYNC;

class Mmap : public MountTest {
 protected:
  enum Way {
    kDax,
    kSyncOnly,  // Without --dax.
    kLikeLinux  // With --dax, and also on tmpfs without the library, to show what Linux does.
  };
  void run_body(Way way, void (*body)());
};

#define MMAP_TEST(name, way)                            \
  void body_of_##name();                                \
  TEST_F(Mmap, name) { run_body(way, body_of_##name); } \
  void body_of_##name()

#define EXPECT_MAP_FAILS(call, error)        \
  do {                                       \
    const void* const mapped_ = (call);      \
    const int error_ = errno;                \
    EXPECT_EQ(mapped_, MAP_FAILED) << #call; \
    EXPECT_EQ(error_, error) << #call;       \
  } while (false)

bool is_on_pmfuse();
// The least that can be mapped, unmapped or protected by itself.
std::size_t granule();
// The path of the file that the kernel has mapped there.
std::string mapped_file_at(const void* address);
bool is_direct(const void* address);
// What --stats would say of the first mapping that was not direct.
std::string reason_not_mapped();

// Bytes that differ from page to page, and are never zero.
std::string pattern(std::size_t bytes, unsigned seed = 1);
int new_file(const std::string& name, const std::string& content);
// Throws unless the mapping is made, and on pmfuse is direct.
char* map(int fd, std::size_t bytes, off_t offset = 0, int protection = kReadWrite,
          int flags = MAP_SHARED, void* address = nullptr);
std::string read_at(int fd, std::size_t bytes, off_t offset);
void write_at(int fd, const std::string& data, off_t offset);
std::uint64_t free_bytes();
std::uint64_t allocated_bytes(int fd);

// A script that runs without the library, and so uses the mount.
Finished outside(const std::string& script);
// Runs `body` in a child, and returns the status that a shell would.
int in_child(const std::function<void()>& body);
// Polls for up to 20 seconds.
bool eventually(const std::function<bool()>& is_done);

}  // namespace pmfuse::mmap_test
