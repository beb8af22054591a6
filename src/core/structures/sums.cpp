#include "core/structures/sums.h"

#include "format/checksum.h"

namespace pmfuse {
namespace {

LostData bad_checksum(const Block& block) {
  return {block.data, block.inode, block.index * kPageBytes, block.bytes};
}

// Only damage makes a sum cover more than is there.
bool matches(const Medium& medium, PageSum so_far, const Block& block, PageSum sum) {
  return sum.bytes <= block.bytes && extend_sum(medium, so_far, block, sum.bytes) == sum;
}

}  // namespace

Block Blocks::at(std::uint64_t index) {
  Block block{last_.inode, index};
  if (index * kPageBytes >= attributes_.size_bytes) return block;
  const std::uint64_t bytes = std::min(kPageBytes, attributes_.size_bytes - index * kPageBytes);
  if ((attributes_.flags & PmAttributes::kInlineData) != 0) {
    if (index != 0) return block;
    return {block.inode, 0, parent_link_of(block.inode), inline_data_of(block.inode),
            std::min(bytes, PmInode::kInlineBytes)};
  }
  const bool is_in_node = last_.link != 0 && last_.link != root_link_of(block.inode);
  const bool follows = is_in_node && index == last_.index + 1 && index % PmTreeNode::kSlots != 0;
  block.link =
      follows ? Offset(last_.link + sizeof(PmLink)) : FileTree(block.inode).link_to(view_, index);
  if (const Run page{index, 1, FileTree::page_in(view_, block.link, index)}; page.is_written())
    block = {block.inode, index, block.link, page.first.offset(), bytes};
  return last_ = block;
}

PageSum extend_sum(const Medium& medium, PageSum sum, const Block& block, std::uint64_t end) {
  if (const std::uint64_t stored = std::min(end, block.bytes); sum.bytes < stored) {
    const std::uint32_t crc = sum.crc;
    medium.access_guarded(block.data + sum.bytes, stored - sum.bytes,
                          [&](Offset part, std::uint64_t bytes) {
                            sum.crc = extend_crc(crc, medium.bytes_at(part), bytes);
                          });
    sum.bytes = stored;
  }
  return sum.bytes < end ? PageSum{extend_crc(sum.crc, nullptr, end - sum.bytes), end} : sum;
}

bool is_intact(const Medium& medium, const Block& block) {
  const PageSum sum = block.sum(medium);
  return sum.bytes == 0 || matches(medium, {}, block, sum);
}

void verify_block(const Pool& pool, const Block& block) {
  if (is_intact(pool.medium(), block)) [[likely]]
    return;
  pool.check_content(block.inode, block.data, block.bytes);
  throw bad_checksum(block);
}

PageSum sum_after(const Pool& pool, const Block& block, const Edit* write, std::uint64_t bytes) {
  const Medium& medium = pool.medium();
  const std::uint64_t first = block.index * kPageBytes;
  const auto within = [&](std::uint64_t at) {
    return std::clamp(at, first, first + bytes) - first;
  };
  const std::uint64_t begin = write != nullptr ? within(write->begin) : bytes;
  const std::uint64_t end = write != nullptr ? within(write->end) : bytes;
  const bool keeps_bytes = block.data != 0 && (begin != 0 || end < std::min(bytes, block.bytes));

  // What only adds bytes carries the sum on, and with it any mismatch.
  const PageSum old = keeps_bytes ? block.sum(medium) : PageSum{};
  PageSum sum = extend_sum(medium, old.bytes <= begin ? old : PageSum{}, block, begin);
  const bool is_damaged = old.bytes > begin && !matches(medium, sum, block, old);
  if (begin < end) {
    const std::byte* const from =
        write->from != nullptr ? write->from + (first + begin - write->begin) : nullptr;
    sum = extend_sum(medium, {extend_crc(sum.crc, from, end - begin), end}, block, bytes);
  }
  if (keeps_bytes && medium.is_lost(block.data, block.bytes)) return {};
  if (is_damaged && begin < end) throw bad_checksum(block);
  if (is_damaged) sum.crc = ~sum.crc;  // Truncating succeeds, and what is left stays damaged.
  return sum;
}

// A call may store a new pointer here at any moment, and that must stay.
bool store_sum(Medium& medium, const NewSum& sum) {
  if (medium.load(sum.link) != seal(sum.latest & kValueMask)) return false;
  const Epoch epoch = epoch_of(sum.latest);
  std::uint64_t word = medium.load(latest_word_at(sum.link));
  if (epoch == kNoEpoch) {
    medium.store(latest_word_at(sum.link), sum.sum);
    return true;
  }
  while (word == sum.latest || epoch_of(word) != epoch) {
    if (medium.compare_and_store(latest_word_at(sum.link), word, sum.sum)) return true;
  }
  return false;
}

}  // namespace pmfuse
