// Written pages of which fallocate may have reserved the rest. A write there must never need space,
// so they are not shared (fs/clone.h).
//
// A page is either reserved or written, and nothing records which of its bytes have been written.
// So a file keeps two hints, and sharing errs on the side of copying. They lie in `device`, for
// which a regular file has no other use, and last until the file is emptied.
#pragma once

#include "core/structures/file_tree.h"

namespace pmfuse {

// The file has had fallocate. Any written page at the edge of its data may be only part written.
inline constexpr std::uint32_t kHadReservation = 1;
// So may any that begins or ends with a zero, since a call has left a gap in one.
inline constexpr std::uint32_t kMayHaveGaps = 2;

inline bool had_reservation(const PmAttributes& file) {
  return (file.device & kHadReservation) != 0;
}
// For a call that makes zeros part of a written page, though nobody has written them.
inline void note_gap(PmAttributes& file) {
  if (had_reservation(file)) file.device |= kMayHaveGaps;
}

inline bool is_reserved(Pointer page) { return (page.tag() & ~kWholeTag) == kUnwrittenTag; }

// How many of a written run's first pages have no part that may be reserved.
std::uint64_t count_fully_written(const View& view, Offset inode, const PmAttributes& file,
                                  const Run& run);

}  // namespace pmfuse
