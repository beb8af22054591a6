// Where a direct mapping gets its pages: from a mount's daemon (mount_source.h), or from a volume
// in the same process.
#pragma once

#include <vector>

#include "base/descriptor.h"
#include "media/device/pool_file.h"
#include "volume/mapping/mapping.h"

namespace pmfuse::client {

// A grant (grants.h), as the program has it.
struct Grant {
  // Opens the pool anew, and locks the token. Unless `may_write`, not even mprotect can make the
  // pages writable.
  static Outcome<Grant> open(const PoolFile& file, std::uint64_t token, bool may_write);

  // Adds pieces for as long as `ask` gives the next ones, until they cover the range.
  Outcome<> collect(FileRange range,
                    absl::FunctionRef<Outcome<std::vector<Range>>(FileRange rest)> ask);

  Descriptor pool;
  PoolKind kind;
  std::uint64_t granule_bytes;
  bool flushes_caches = true;
  std::vector<Range> pieces;  // They make up the range, rounded out to whole granules.
};

// The file of one call of mmap. It lives until the last page of that mapping has gone.
class MappingSource {
 public:
  explicit MappingSource(bool is_open_for_writing) : may_write(is_open_for_writing) {}
  virtual ~MappingSource() = default;
  MappingSource(const MappingSource&) = delete;
  MappingSource& operator=(const MappingSource&) = delete;

  // For a mapping that grows, moves or becomes writable.
  virtual Outcome<Grant> grant(FileRange range, bool is_writable) = 0;

  const bool may_write;
};

// The arguments of mmap(2), but for the descriptor.
struct MapArguments {
  bool is_writable() const;
  FileRange range() const { return round_out({offset, offset + bytes}, kPageBytes); }
  // Gives the error that the kernel would, or EOPNOTSUPP for what only the kernel can map.
  Outcome<> check(int open_flags) const;

  void* address;
  std::size_t bytes;
  int protection;
  int flags;
  std::uint64_t offset;
};

}  // namespace pmfuse::client
