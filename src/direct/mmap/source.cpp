#include "direct/mmap/source.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <fmt/format.h>

#include "media/device/pool_lock.h"
#include "media/device/system_files.h"

namespace pmfuse::client {
namespace {

// Half of the mappings that Linux allows a process by default.
constexpr std::size_t kPiecesMax = 32 << 10;

}  // namespace

Outcome<Grant> Grant::open(const PoolFile& file, std::uint64_t token, bool may_write) {
  const std::string same_file = fmt::format("/proc/thread-self/fd/{}", file.fd());
  Descriptor pool(::open(same_file.c_str(), (may_write ? O_RDWR : O_RDONLY) | O_CLOEXEC));
  if (!pool || !lock_mapping(pool.get(), token)) {
    return problem(EOPNOTSUPP,
                   fmt::format("cannot open and lock {}: {}", file.path(), error_text(errno)));
  }
  return Grant{std::move(pool), file.kind(), file.alignment_bytes()};
}

Outcome<> Grant::collect(FileRange range,
                         absl::FunctionRef<Outcome<std::vector<Range>>(FileRange rest)> ask) {
  for (range = round_out(range, granule_bytes); range.begin < range.end;) {
    const std::vector<Range> more = PMFUSE_TRY(ask(range));
    if (more.empty() || pieces.size() + more.size() > kPiecesMax) {
      return problem(EOPNOTSUPP,
                     "the file lies in too many pieces; free some space, and run 'pmfusectl "
                     "compact'");
    }
    for (const Range piece : more) range.begin += piece.bytes;
    pieces.insert(pieces.end(), more.begin(), more.end());
  }
  return {};
}

bool MapArguments::is_writable() const { return (protection & PROT_WRITE) != 0; }

Outcome<> MapArguments::check(int open_flags) const {
  constexpr int kServed = MAP_TYPE | MAP_SYNC | MAP_FIXED | MAP_FIXED_NOREPLACE | MAP_POPULATE |
                          MAP_NONBLOCK | MAP_LOCKED | MAP_NORESERVE | MAP_DENYWRITE | MAP_STACK;
  const bool is_fixed = (flags & (MAP_FIXED | MAP_FIXED_NOREPLACE)) != 0;
  if ((open_flags & O_PATH) != 0) return problem(EBADF);
  if (bytes == 0 || offset % kPageBytes != 0 ||
      (is_fixed && reinterpret_cast<std::uintptr_t>(address) % kPageBytes != 0)) {
    return problem(EINVAL);
  }
  const int mode = open_flags & O_ACCMODE;
  if (mode != O_RDWR && (mode != O_RDONLY || is_writable())) return problem(EACCES);
  if (bytes > kFileBytesMax || offset > kFileBytesMax - bytes)
    return problem(EOPNOTSUPP, "the range lies past the largest size of a file");
  // Only the kernel can enforce noexec.
  if ((protection & ~(PROT_READ | PROT_WRITE)) != 0 || (flags & ~kServed) != 0)
    return problem(EOPNOTSUPP,
                   "the mapping is executable, or has a flag that only the kernel serves");
  return {};
}

}  // namespace pmfuse::client
