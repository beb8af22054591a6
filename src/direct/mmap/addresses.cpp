#include "direct/mmap/addresses.h"

#include <sys/mman.h>

#include "media/device/mapping.h"

namespace pmfuse::client {
namespace {

void* map_nothing(std::uint64_t address, std::uint64_t bytes, int flags) {
  return ::mmap(address_of(address), bytes, PROT_NONE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | flags, -1, 0);
}

}  // namespace

Result<FileRange> span_of(const void* address, std::size_t bytes) {
  constexpr std::uint64_t kAddressEnd = 1ULL << 62;  // Leaves room to round up.
  const std::uint64_t begin = number_of(address);
  if (begin % kPageBytes != 0 || begin > kAddressEnd || bytes > kAddressEnd) return refuse(EINVAL);
  return FileRange{begin, begin + pages_for(bytes) * kPageBytes};
}

bool claim_addresses(FileRange span) {
  return span.begin >= span.end ||
         map_nothing(span.begin, span.end - span.begin, MAP_FIXED_NOREPLACE) != MAP_FAILED;
}

bool blank_addresses(FileRange span) {
  return span.begin >= span.end ||
         map_nothing(span.begin, span.end - span.begin, MAP_FIXED) != MAP_FAILED;
}

bool release_addresses(FileRange span) {
  return span.begin >= span.end || ::munmap(address_of(span.begin), span.end - span.begin) == 0;
}

Result<FileRange> find_addresses(std::uint64_t bytes, std::uint64_t alignment,
                                 std::uint64_t remainder) {
  const std::byte* const area = reserve_addresses(remainder + bytes, alignment);
  if (area == nullptr) return refuse(errno);
  const std::uint64_t begin = number_of(area) + remainder;
  release_addresses({number_of(area), begin});
  return FileRange{begin, begin + bytes};
}

Result<> map_pieces(std::uint64_t address, const Grant& grant, int protection, int flags) {
  flags = flags_for(grant.kind) | (flags & (MAP_POPULATE | MAP_NONBLOCK | MAP_LOCKED));
  for (const Range piece : grant.pieces) {
    if (::mmap(address_of(address), piece.bytes, protection, flags, grant.pool.get(),
               static_cast<off_t>(piece.offset)) == MAP_FAILED) {
      return refuse(errno);
    }
    address += piece.bytes;
  }
  return {};
}

}  // namespace pmfuse::client
