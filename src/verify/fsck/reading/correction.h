// Reading an object whose check has failed. The checks are strong enough to tell which one byte is
// wrong and what it was, so a single wrong byte costs nothing. inode_recovery.h does the same for
// inodes.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "format/pool.h"

namespace pmfuse {

// A word that cannot be read is a bad word.
inline std::uint64_t read_word(const Pool& pool, Offset offset) {
  return pool.medium().is_lost(offset, 8) ? ~0ULL : pool.medium().load(offset);
}
inline std::uint64_t read_owner_word(const Pool& pool, std::uint64_t extent) {
  return read_word(pool, pool.owner_word_at(extent));
}

// Changes one of the bytes so that `is_sound` holds, and returns its index. If no such change or
// more than one will do, leaves the bytes as they were.
std::optional<std::size_t> correct_byte(std::span<std::byte> bytes,
                                        absl::FunctionRef<bool()> is_sound);

// The value of a sealed word, or the value that the word had before one byte changed. A word has
// too few check bits to tell that alone, so `is_plausible` must rule most values out.
std::optional<std::uint64_t> correct_word(std::uint64_t word,
                                          absl::FunctionRef<bool(std::uint64_t)> is_plausible);

// What a repair leaves in a link while it rebuilds what lies below, so that if the repair is cut
// short, the next run knows to search for the entries. correct_word() refuses this value.
inline constexpr std::uint64_t kBrokenLink = 0xbad0'bad0'bad0'bad0;

// The pointer in a link at a trusted offset, corrected if need be.
std::optional<Pointer> recover_link(const Pool& pool, Offset link);

// Where a coffer's header says that its gate is: 0 for nowhere, nothing if the link is beyond
// correction.
std::optional<Offset> recover_gate(const Pool& pool, CofferId id);

// An aligned word of the pool, and what it should hold.
using WordEdit = std::pair<Offset, std::uint64_t>;
WordEdit edit_of_byte(const Pool& pool, Offset offset, std::byte value);

// correct_entry() and correct_value() are for an object that Pool has refused. Any offset will do.
struct CorrectedEntry {
  WordEdit edit;
  std::uint64_t key;
  std::string name;
};
std::optional<CorrectedEntry> correct_entry(const Pool& pool, Offset entry, Offset index);

// The pages of a large value are not searched: its checksum is too short for so many bytes.
struct CorrectedValue {
  WordEdit edit;
  std::uint32_t size_bytes;
  std::vector<Offset> pages;
};
std::optional<CorrectedValue> correct_value(const Pool& pool, Offset value);

}  // namespace pmfuse
