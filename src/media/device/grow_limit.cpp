#include "media/device/grow_limit.h"

#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

namespace pmfuse {
namespace {

// A client needs the addresses once for each coffer that it has joined.
constexpr std::uint64_t kAddedBytesMax = 2ULL << 40;

std::uint64_t resource_limit(decltype(RLIMIT_AS) resource) {
  rlimit limit{};
  return ::getrlimit(resource, &limit) == 0 ? limit.rlim_cur : RLIM_INFINITY;
}

}  // namespace

std::uint64_t default_grow_limit(const PoolFile& file) {
  const std::uint64_t size = file.size_bytes();
  std::uint64_t wanted = 8 * size;
  // With strict accounting, the kernel charges for a table whether it is used or not.
  if (read_text("/proc/sys/vm/overcommit_memory") != "2") {
    wanted = std::max<std::uint64_t>(wanted, ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE));
    if (struct statvfs space{}; ::fstatvfs(file.fd(), &space) == 0)
      wanted = std::max<std::uint64_t>(wanted, space.f_blocks * space.f_frsize);
  }
  return std::min({wanted, size + std::max(size, kAddedBytesMax), resource_limit(RLIMIT_FSIZE),
                   resource_limit(RLIMIT_AS) / 8});
}

}  // namespace pmfuse
