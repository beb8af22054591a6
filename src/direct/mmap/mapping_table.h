// A process's direct mappings, and the calls of sys/mman.h on them.
//
// To the kernel a direct mapping is a row of mappings of the pool, one for each piece. Most calls
// work on those as they are. But mremap would grow the last one into whatever follows it in the
// pool, and devdax has no msync. So the table remembers which file each address belongs to.
//
// Devdax maps only whole granules of 2 MiB. There the program's range is widened to those, and a
// granule stays until none of the program's pages is left in it:
//
//   |        granule        |        granule        |
//   | margin |     what the program asked for  | margin |
#pragma once

#include <atomic>
#include <map>
#include <memory>

#include "base/locks.h"
#include "direct/mmap/source.h"

namespace pmfuse::client {

class MappingTable {
 public:
  // False if no direct mapping is near the range. It takes no lock.
  bool may_overlap(const void* address, std::size_t bytes) const;
  bool overlaps(const void* address, std::size_t bytes);
  // If not, the kernel's msync does all that sync() would.
  bool has_devdax() const { return has_devdax_; }

  // EOPNOTSUPP if the device cannot be mapped at that fixed address.
  Outcome<void*> map(const MapArguments& call, Grant grant, std::shared_ptr<MappingSource> source);
  // Runs a call that puts something else at a fixed address.
  Result<void*> replace(void* address, std::size_t bytes, absl::FunctionRef<void*()> call);

  // These serve any range, and leave to the kernel what is not in the table.
  Result<> unmap(void* address, std::size_t bytes);
  Result<> protect(void* address, std::size_t bytes, int protection, int key = -1);
  Result<void*> remap(void* address, std::size_t bytes, std::size_t new_bytes, int flags,
                      void* new_address);
  Result<> sync(void* address, std::size_t bytes, int flags);
  Result<> advise(void* address, std::size_t bytes, int advice);

  // In the child of a fork, with the lock held: drops what MADV_DONTFORK has kept from it.
  void forget_missing();

  // Guards the table, and what the kernel has at its addresses. Held across a fork.
  Lock lock;

 private:
  using Span = FileRange;  // Of addresses.
  struct Area {
    std::uint64_t end;
    std::uint64_t offset;  // In the file.
    int protection;
    bool is_granted_writable;
    std::uint64_t granule_bytes;
    bool needs_flushes;  // The kernel's msync would fail.
    bool flushes_caches;
    std::shared_ptr<MappingSource> source;
  };
  using Areas = std::map<std::uint64_t, Area>;  // By first address.

  Areas::iterator first_ending_after(std::uint64_t address);
  bool has_area_in(Span span);
  void split_at(std::uint64_t address);
  void erase(Span span);
  void insert(Span span, const MapArguments& call, const Grant& grant,
              std::shared_ptr<MappingSource> source);
  Span granules_freed_by(Span span);

  Outcome<Span> place(const MapArguments& call, const Grant& grant);
  Outcome<> make_way(Span span, Span wide);
  Outcome<void*> map_locked(const MapArguments& call, Grant grant,
                            std::shared_ptr<MappingSource> source);
  Result<void*> replace_locked(Span span, absl::FunctionRef<void*()> call);
  Result<> unmap_locked(Span span);
  Result<> make_writable(Span span);
  Result<Area> area_covering(Span span);
  bool claim_growth(Span span, std::uint64_t new_end, std::uint64_t granule_bytes);
  static void flush(Span span, const Area& area);

  Areas areas_;
  std::atomic<std::uint64_t> lowest_{0};  // These two enclose every granule.
  std::atomic<std::uint64_t> highest_{0};
  std::atomic<bool> has_devdax_{false};
};

}  // namespace pmfuse::client
