// Reading a word or an inode whose check has failed. The checks are strong enough to tell which
// single bit has flipped, and an inode has a second twin to fall back on.
#pragma once

#include <optional>

#include "format/pool.h"

namespace pmfuse {

// A word that cannot be read is a bad word.
inline std::uint64_t read_word(const Pool& pool, Offset offset) {
  return pool.medium().is_lost(offset, 8) ? ~0ULL : pool.medium().load(offset);
}

// The value of a sealed word, or of the only sealed word that is one bit away.
constexpr std::optional<std::uint64_t> mend_word(std::uint64_t word) {
  if (is_sealed(word)) return word & kValueMask;
  std::optional<std::uint64_t> value;
  for (int bit = 0; bit < 64; ++bit) {
    const std::uint64_t candidate = word ^ 1ULL << bit;
    if (!is_sealed(candidate)) continue;
    if (value) return std::nullopt;
    value = candidate & kValueMask;
  }
  return value;
}

// What a repair leaves in a link while it rebuilds what lies below, so that the next run, should
// this one be cut short, knows to search for it.
inline constexpr std::uint64_t kBrokenLink = 0xbad0'bad0'bad0'bad0;
static_assert(!mend_word(kBrokenLink));

struct RecoveredInode {
  enum class Source { kIntact, kMended, kOtherTwin };

  InodeImage image;
  unsigned twin;  // Where the image came from. A repair must write to the other one.
  Source source;
};

// Nothing unless an intact inode is there. Any offset will do.
std::optional<RecoveredInode> read_inode(const Pool& pool, Offset inode);
// The best that can be made of it.
std::optional<RecoveredInode> recover_inode(const Pool& pool, Offset inode);

// The pointer in a link at a trusted offset, mended if need be.
std::optional<Pointer> recover_link(const Pool& pool, Offset link);

// Where a coffer's header says that its gate is: 0 for nowhere, nothing if it is beyond mending.
std::optional<Offset> recover_gate(const Pool& pool, CofferId id);
bool is_gate(const PmAttributes& attributes);
// Any offset will do.
bool is_gate_to(const Pool& pool, Offset inode, CofferId id);

}  // namespace pmfuse
