// Getting a file ready to be mapped by address, and tidying it afterwards. core/fs/mapped.h has the
// rules that hold in between, and direct/mmap/ makes the mappings.
//
//   flag      The file gets pages of its own for all that it shares. Then its inode says that it is
//             mapped, and that is durable.
//   prepare   2 MiB at a time, the range is checked against its checksums, and every page becomes a
//             written one. Holes are filled with zeros, and the data moves into a whole extent
//             where that is needed or useful. Where a program may store, the checksums are erased.
//   ...       Programs store and flush. Nothing else is needed to make a store durable.
//   end       Spare pages that still hold nothing are freed, the file gets the checksums that it
//             lacks, and then the flag is cleared.
//
// Each step is made of ordinary records. After a crash, reclaim does the last one.
#pragma once

#include <vector>

#include <absl/functional/function_ref.h>

#include "core/fs/call.h"

namespace pmfuse {

class Volume;

struct MappingWish {
  FileRange range;
  // The least that the device can map: a page, or an extent. The range is rounded out to that.
  std::uint64_t granule_bytes = kPageBytes;
  bool is_writable = false;
  bool may_use_page_cache = false;  // The program makes do with that if it is refused.
  // A range with more chunks than this is worth moving other files' pages for, to keep it together.
  std::uint32_t pieces_wanted = 1024;
};

constexpr FileRange round_out(FileRange range, std::uint64_t unit) {
  return {range.begin / unit * unit, (range.end + unit - 1) / unit * unit};
}

// Refuses what is bound to fail, and changes nothing. Gives ENOSPC or EDQUOT for want of space, and
// EOPNOTSUPP for a range that is better mapped in another way.
Outcome<> check_mapping(Volume& volume, Ino file, const MappingWish& wish);

// The caller holds the file until end_mappings(), and runs these two one at a time for each file.

// For a wish that has passed the check. It may be called any number of times, and even after a
// failure needs end_mappings(). `gives_up` is asked now and then.
Outcome<> begin_mapping(
    Volume& volume, Ino file, const MappingWish& wish,
    absl::FunctionRef<bool()> gives_up = [] { return false; });
// Once no program has any of the file's pages. After EAGAIN it is to be tried again.
Result<> end_mappings(Volume& volume, Ino file);

// Where a range that is mapped lies in the pool. The pieces stop short if it has more than `most`.
Result<std::vector<Range>> find_mapped_pieces(Volume& volume, Ino file, FileRange range,
                                              std::size_t most);

// The same for all the ranges where programs may store.
Result<std::vector<Range>> find_writable_pieces(Volume& volume, Ino file);

// Makes durable what programs have stored and not flushed. Quick for a file that is not mapped.
Result<> flush_mappings(Volume& volume, Ino file);
Result<> flush_all_mappings(Volume& volume);

// These two are for reclaim, with the file write-locked, and in this order. They do nothing unless
// an earlier mount has left its flag.

// Adds the checksums of one chunk from `position` on, and moves that past it. False if none is
// left.
bool add_leftover_sums(Call& call, CachedInode& file, std::uint64_t& position);
Result<> end_leftover_mapping(Call& call, CachedInode& file);

}  // namespace pmfuse
