// Where the checksums of a file's content are, and how they are worked out. fs/checksums.h says
// when they may change, and the rest of the core can be read without either.
//
// A link's latest word is idle while the two views agree. In a link to a data page it then holds
// the page's checksum, a PageSum. So checksums take no space, and reading one costs no cache miss.
// A call that changes the link stores its pointer over the sum, in the same cache line as the
// durable word and before it, so no crash can leave the old sum beside the new pointer.
#pragma once

#include "core/structures/file_tree.h"

namespace pmfuse {

// What one checksum covers: a page of a file, or its inline data.
struct Block {
  Offset inode;
  std::uint64_t index;
  Offset link = 0;          // Its latest word has the sum.
  Offset data = 0;          // Zero, like the next, if it reads as zeros.
  std::uint64_t bytes = 0;  // How many are within the size.

  PageSum sum(const Medium& medium) const {
    return data == 0 ? PageSum{} : PageSum::in(medium.load(latest_word_at(link)));
  }
};

// The blocks of a locked file. Quickest when they are asked for in order.
class Blocks {
 public:
  Blocks(const View& view, Offset inode, const PmAttributes& attributes)
      : view_(view), attributes_(attributes), last_{inode, 0} {}

  Block at(std::uint64_t index);

 private:
  const View& view_;
  const PmAttributes& attributes_;
  Block last_;
};

// Carries a sum on up to byte `end` of the block. Past its `bytes` a block counts as zeros. The
// result is junk if the medium has lost the block.
PageSum extend_sum(const Medium& medium, PageSum sum, const Block& block, std::uint64_t end);

// True unless the block differs from its sum, as far as that is known.
bool is_intact(const Medium& medium, const Block& block);
// Throws LostData unless the block can be read, and matches its sum as far as that is known.
void verify_block(const Pool& pool, const Block& block);

// The sum that a block will have with `bytes` bytes, after `write` (which may be null). Throws
// LostData if the write would leave part of a damaged block, whose new sum would hide the damage.
PageSum sum_after(const Pool& pool, const Block& block, const Edit* write, std::uint64_t bytes);

// For the persister, once the record is durable. False if the link has moved on to another page.
bool store_sum(Medium& medium, const NewSum& sum);

}  // namespace pmfuse
