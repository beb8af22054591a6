#include "volume/snapshot/content_copy.h"

#include "core/structures/sums.h"

namespace pmfuse {
namespace {

std::uint64_t bytes_of_page(std::uint64_t size_bytes, std::uint64_t index) {
  return std::min(kPageBytes, size_bytes - index * kPageBytes);
}

void carry_sum(Medium& medium, Offset from_link, Offset to_link) {
  medium.store(latest_word_at(to_link), PageSum::in(medium.load(latest_word_at(from_link))).word());
}

}  // namespace

std::uint64_t ContentCopy::add(Offset source, const PmAttributes& attributes, Offset copy,
                               RangeSet to_copy) {
  const File file{source, copy, attributes.size_bytes, attributes.is_checked()};
  if ((attributes.flags & PmAttributes::kInlineData) != 0) {
    copy_inline(file);
    return 0;
  }
  runs_.clear();
  copied_.clear();
  if (attributes.is_mapped()) to_copy.add(kWholeFile);
  // A write that goes on into reserved space must not need a new page for the partial one before.
  const std::uint64_t pages = pages_for(file.size_bytes);
  if (FileTree(source).page(view_, pages))
    to_copy.add({file.size_bytes / kPageBytes * kPageBytes, pages * kPageBytes});
  FileTree(source).scan(view_, 0, pages, [&](Run run) {
    if ((run.first.tag() & ~kWholeTag) == kUnwrittenTag && run.index != 0)
      to_copy.add({run.begin_byte() - kPageBytes, run.begin_byte()});
    for (; run.is_written() && run.count != 0; run = run.after(runs_.back().count)) {
      const std::uint64_t in_node = PmTreeNode::kSlots - run.index % PmTreeNode::kSlots;
      runs_.push_back({run.index, std::min(run.count, in_node), run.first});
    }
    return true;
  });

  std::uint64_t page_count = 0;
  for (Run run : runs_) {
    page_count += run.count;
    while (run.count != 0) {
      const FileRange next = to_copy.first_within({run.begin_byte(), run.end_byte()})
                                 .value_or(FileRange{run.end_byte(), run.end_byte()});
      if (next.begin != run.begin_byte() && !run.is_in_whole_extent())
        run = run.after(share(file, {run.index, next.begin / kPageBytes - run.index, run.first}));
      while (run.begin_byte() < next.end)
        run =
            run.after(copy_pages(file, {run.index, next.end / kPageBytes - run.index, run.first}));
    }
  }
  // Only now, since the link to the first page moves as a tree grows.
  if (file.is_checked) {
    for (const Run& run : runs_) carry_sums(file, run);
    for (const Run& run : copied_) complete_sums(file, run);
  }
  return page_count;
}

void ContentCopy::copy_inline(const File& file) {
  medium_.copy(inline_data_of(file.copy), medium_.bytes_at(inline_data_of(file.source)),
               std::min(file.size_bytes, PmInode::kInlineBytes));
  if (file.is_checked) carry_sum(medium_, parent_link_of(file.source), parent_link_of(file.copy));
}

// This and the next return how many of the run's first pages they have done.
std::uint64_t ContentCopy::share(const File& file, const Run& run) {
  const std::uint64_t count =
      change_.share(run.pages(), FileTree(file.source).link_to(view_, run.index));
  if (count == 0) return 0;
  change_.edit([&](Draft& draft) {
    FileTree(file.copy).map(draft, {run.index, count, Pointer(run.first.offset(), kSharedTag)});
  });
  summary_.shared_pages += count;
  return count;
}

std::uint64_t ContentCopy::copy_pages(const File& file, const Run& run) {
  Allocation pages;
  change_.edit([&](Draft& draft) {
    pages = draft.new_pages(run.count, file.copy, run.index, {.head = Head::kCold});
    FileTree(file.copy).map(draft, {run.index, pages.count, Pointer(pages.offset)});
  });
  for (std::uint64_t i = 0; i < pages.count; ++i) {
    const Offset from = run.first.in_run(i).offset();
    const std::uint64_t bytes = bytes_of_page(file.size_bytes, run.index + i);
    if (medium_.probe(from, bytes)) {
      medium_.copy(pages.offset + i * kPageBytes, medium_.bytes_at(from), bytes);
    } else if (!file.is_checked) {
      throw LostData(from, file.source);  // The copy would have no way to say that it is junk.
    }
  }
  copied_.push_back({run.index, pages.count, run.first});
  summary_.copied_pages += pages.count;
  return pages.count;
}

void ContentCopy::carry_sums(const File& file, const Run& run) {
  const Offset from = FileTree(file.source).link_to(view_, run.index);
  const Offset to = FileTree(file.copy).link_to(view_, run.index);
  for (std::uint64_t i = 0; i < run.count; ++i)
    carry_sum(medium_, from + i * sizeof(PmLink), to + i * sizeof(PmLink));
}

// Works out the sums that the source lacks. The copy of a lost page gets a wrong one, so that it
// gives EIO too.
void ContentCopy::complete_sums(const File& file, const Run& run) {
  const PmAttributes attributes{.size_bytes = file.size_bytes};
  Blocks blocks(view_, file.copy, attributes);
  for (std::uint64_t i = 0; i < run.count; ++i) {
    const Block block = blocks.at(run.index + i);
    const bool is_lost = medium_.is_lost(run.first.in_run(i).offset(), block.bytes);
    if (!is_lost && block.sum(medium_).bytes != 0) continue;
    PageSum sum = extend_sum(medium_, {}, block, block.bytes);
    if (is_lost) sum.crc = ~sum.crc;
    medium_.store(latest_word_at(block.link), sum.word());
  }
}

}  // namespace pmfuse
