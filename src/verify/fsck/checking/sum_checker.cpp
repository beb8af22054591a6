#include "verify/fsck/checking/sum_checker.h"

#include <sys/stat.h>

#include <bit>

#include "format/checksum.h"

namespace pmfuse {
namespace {

// A shared page is read once, however many files have it.
PageSum actual_sum(CheckContext& context, const Block& block, std::uint64_t bytes, bool is_shared) {
  const Medium& medium = context.pool.medium();
  if (!is_shared) return extend_sum(medium, {}, block, bytes);
  std::uint64_t& known =
      context.sums_of_shared[extent_of(block.data)][block.data / kPageBytes % kPagesPerExtent];
  if (PageSum::in(known).bytes != bytes) known = extend_sum(medium, {}, block, bytes).word();
  return PageSum::in(known);
}

// No change to one byte of a page changes only one byte of its CRC-32C.
bool differ_in_one_byte(PageSum one, PageSum other) {
  const std::uint64_t difference = one.word() ^ other.word();
  return difference != 0 && difference >> std::countr_zero(difference) / 8 * 8 <= 0xff;
}

bool correct_target(CheckContext& context, const Block& block, PageSum sum, Route route) {
  std::vector<std::byte> text(sum.bytes);
  context.pool.medium().read(text.data(), block.data, text.size());
  const std::optional<std::size_t> index = correct_byte(
      text, [&] { return extend_crc(PageSum().crc, text.data(), text.size()) == sum.crc; });
  if (!index || text[*index] == std::byte{0}) return false;
  context.log.report(fault::kTargetByte, block.data + *index, route);
  context.defects.wrong_words.insert(edit_of_byte(context.pool, block.data + *index, text[*index]));
  return true;
}

}  // namespace

bool check_sum(CheckContext& context, const Block& block, const PmAttributes& attributes,
               bool is_shared, Route route) {
  const Offset at = latest_word_at(block.link);
  const PageSum stored = PageSum::in(read_word(context.pool, at));
  if (stored.bytes == 0) return true;
  const auto replace = [&](const Fault& fault, PageSum sum) {
    context.log.report(fault, at, route);
    context.defects.wrong_words[at] = sum.word();
    return true;
  };
  const bool is_checked =
      attributes.is_checked() && context.pool.superblock().has(Feature::kChecksums);
  if (!is_checked || stored.bytes > block.bytes) return replace(fault::kStraySum, {});

  const bool is_symlink = S_ISLNK(attributes.mode);
  if (!is_symlink && !context.scope.reads_data) return true;
  const PageSum actual = actual_sum(context, block, stored.bytes, is_shared);
  if (actual == stored) [[likely]]
    return true;
  const PageSum whole = actual_sum(context, block, block.bytes, is_shared);
  if (context.pool.medium().is_lost(block.data, block.bytes)) return false;
  // The wrong byte is in the CRC, or in the length.
  if (differ_in_one_byte(stored, actual)) return replace(fault::kSumByte, actual);
  if (differ_in_one_byte(stored, whole)) return replace(fault::kSumByte, whole);

  if (!is_symlink || is_shared || !correct_target(context, block, stored, route))
    context.log.report_bad_bytes(block.data, route, block.index * kPageBytes, block.bytes);
  return false;
}

}  // namespace pmfuse
