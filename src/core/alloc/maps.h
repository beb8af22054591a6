// The durable side of allocation: the map at the start of each extent.
//
// An object is marked before anything durable points to it, and unmarked after nothing does. So a
// crash can leak an object, but never leave one both free and in use. Threads share map words, and
// change them by compare-and-store. Flushing is left to the caller, who batches it.
// Each change drops the map's checksum (map_sums.h).
#pragma once

#include <absl/functional/function_ref.h>

#include "core/alloc/allocator.h"
#include "format/pool.h"

namespace pmfuse {

// For data pages, `inode` and `page_index` say whose they are.
void mark_allocated(Medium& medium, const Allocation& allocation, Offset inode,
                    std::uint64_t page_index);
// Throws Damage if the map does not show the object, as when two pointers lead to it. A shared page
// only has its count lowered, so `on_free` is told which parts have become free.
void mark_free(
    Medium& medium, const Allocation& allocation,
    absl::FunctionRef<void(const Allocation&)> on_free = [](const Allocation&) {});

// Raises the counts of marked data pages, up to the first that is at its limit, and returns how
// many it has raised. Throws Damage, having raised none.
std::uint32_t mark_shared(const Pool& pool, const Allocation& pages);
// Undoes that durably, while the pointers that the pages had before are still there.
void unmark_shared(Medium& medium, const Allocation& pages);

// The bytes of the map that marking or unmarking the object changes.
inline Offset map_offset_of(const Allocation& allocation) { return map_word_at(allocation.offset); }
inline std::uint64_t map_bytes_of(const Allocation& allocation) { return allocation.count * 8ULL; }

// False of a word that no page can have.
bool is_valid_map_word(std::uint64_t word);
// Throws Damage unless the map shows an object that the durable view reaches.
void verify_marked(const Medium& medium, const Allocation& object);

// Tells an inode from bytes that only look like one. Any offset may be asked about.
bool is_allocated_inode(const Pool& pool, Offset offset);
// The same, for a caller who knows that the extent has been claimed, if it is the coffer's at all.
bool is_marked_inode(const Pool& pool, Offset offset);

}  // namespace pmfuse
