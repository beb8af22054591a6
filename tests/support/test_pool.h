// Somewhere for a test to put a pool: a zeroed file in memory, or the devdax device named by
// PMFUSE_TEST_DEVICE, which is overwritten.
#pragma once

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <string>
#include <system_error>

namespace pmfuse {

class TestPool {
 public:
  enum Backing {
    kAny,   // The device, if there is one and no other TestPool of this process has it.
    kFile,  // For a test that needs an exact size, zeros throughout, or read() and truncate().
  };

  // A device keeps its own size, and only its superblocks are wiped.
  explicit TestPool(std::uint64_t size_bytes, Backing backing = kAny) : size_bytes_(size_bytes) {
    const char* device = std::getenv("PMFUSE_TEST_DEVICE");
    is_device_ =
        backing == kAny && device != nullptr && *device != '\0' && !device_is_taken_.exchange(true);
    path_ = is_device_ ? device : "/dev/shm/pmfuse-test-XXXXXX";
    const int fd =
        is_device_ ? ::open(device, O_RDWR | O_CLOEXEC) : ::mkostemp(path_.data(), O_CLOEXEC);
    const bool ready =
        fd >= 0 && (is_device_ ? wipe(fd) : ::ftruncate(fd, static_cast<off_t>(size_bytes)) == 0);
    const int error = errno;
    if (fd >= 0) ::close(fd);
    if (!ready) {
      release();
      throw std::system_error(error, std::generic_category(), "cannot prepare the pool " + path_);
    }
  }
  ~TestPool() { release(); }
  TestPool(const TestPool&) = delete;
  TestPool& operator=(const TestPool&) = delete;

  const std::string& path() const { return path_; }
  std::uint64_t size_bytes() const { return size_bytes_; }
  bool is_device() const { return is_device_; }

 private:
  bool wipe(int fd) {
    constexpr std::uint64_t kPage = 4096;
    constexpr std::uint64_t kExtent = 2 << 20;
    struct stat status {};
    // The last test's daemon may still be persisting.
    if (::flock(fd, LOCK_EX) != 0 || ::fstat(fd, &status) != 0) return false;
    std::ifstream size("/sys/dev/char/" + std::to_string(major(status.st_rdev)) + ":" +
                       std::to_string(minor(status.st_rdev)) + "/size");
    errno = ENODEV;
    if (!S_ISCHR(status.st_mode) || !(size >> size_bytes_) || size_bytes_ < kExtent) return false;
    void* mapping = ::mmap(nullptr, size_bytes_, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (mapping == MAP_FAILED) return false;
    std::memset(mapping, 0, kPage);
    std::memset(static_cast<char*>(mapping) + size_bytes_ / kExtent * kExtent - kPage, 0, kPage);
    return ::munmap(mapping, size_bytes_) == 0;
  }

  void release() const {
    if (is_device_) {
      device_is_taken_ = false;
    } else {
      ::unlink(path_.c_str());
    }
  }

  static inline std::atomic<bool> device_is_taken_{false};

  std::string path_;
  std::uint64_t size_bytes_;
  bool is_device_;
};

}  // namespace pmfuse
