#include "media/device/grow_limit.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

namespace pmfuse {
namespace {

// Unless the pool is larger, and may then double.
constexpr std::uint64_t kAddedBytesMax = 2ULL << 40;
// The part of 'ulimit -v' that may go to space which the pool does not have yet.
constexpr std::uint64_t kShareOfAddresses = 32;

std::uint64_t resource_limit(decltype(RLIMIT_AS) resource) {
  rlimit limit{};
  return ::getrlimit(resource, &limit) == 0 ? limit.rlim_cur : RLIM_INFINITY;
}

// False as well after mlockall(MCL_FUTURE), when a table takes memory whether it is used or not.
bool has_free_addresses(std::uint64_t bytes) {
  void* const area =
      ::mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (area == MAP_FAILED) return false;
  const bool is_locked = ::madvise(area, kPageBytes, MADV_DONTNEED) != 0;
  ::munmap(area, bytes);
  return !is_locked;
}

// `space` is what there is for the pool to fill.
std::uint64_t affordable_limit(std::uint64_t size, std::uint64_t space) {
  // With strict accounting, the kernel charges for a private table whether it is used or not.
  if (read_text("/proc/sys/vm/overcommit_memory") == "2") space = 0;
  std::uint64_t limit = std::min({std::max(8 * size, space), size + std::max(size, kAddedBytesMax),
                                  size + resource_limit(RLIMIT_AS) / kShareOfAddresses});
  while (limit > size && !has_free_addresses(2 * limit)) limit /= 2;
  return std::max(limit, size);
}

std::uint64_t memory_bytes() { return ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE); }

}  // namespace

std::uint64_t wanted_reach(const PoolFile& file) {
  return affordable_limit(file.size_bytes(), memory_bytes());
}

std::uint64_t default_grow_limit(const PoolFile& file) {
  struct statvfs space {};
  const std::uint64_t below =
      ::fstatvfs(file.fd(), &space) == 0 ? space.f_blocks * space.f_frsize : 0;
  // The limit on a file's size also applies to the shared tables.
  return std::min(affordable_limit(file.size_bytes(), std::max(below, memory_bytes())),
                  resource_limit(RLIMIT_FSIZE));
}

}  // namespace pmfuse
