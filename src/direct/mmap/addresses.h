// Ranges of this process's addresses. To claim one is to map it with no access, so that nothing
// else is put there before the pool's pages are. An empty range is left alone, and counts as a
// success.
#pragma once

#include "direct/mmap/source.h"

namespace pmfuse::client {

inline std::uint64_t number_of(const void* address) {
  return reinterpret_cast<std::uintptr_t>(address);
}
inline void* address_of(std::uint64_t number) { return reinterpret_cast<void*>(number); }

inline bool covers(FileRange outer, FileRange inner) {
  return outer.begin <= inner.begin && inner.end <= outer.end;
}

// The whole pages from an address, which must be the start of one.
Result<FileRange> span_of(const void* address, std::size_t bytes);

// These three set errno if they fail. The first fails if any of the addresses is in use.
bool claim_addresses(FileRange span);
bool blank_addresses(FileRange span);
bool release_addresses(FileRange span);

// Claims addresses anywhere, the first of which is `remainder` past a multiple of `alignment`.
Result<FileRange> find_addresses(std::uint64_t bytes, std::uint64_t alignment,
                                 std::uint64_t remainder);

// Maps the grant's pieces in a row, over whatever is there. `flags` are the program's.
Result<> map_pieces(std::uint64_t address, const Grant& grant, int protection, int flags);

}  // namespace pmfuse::client
