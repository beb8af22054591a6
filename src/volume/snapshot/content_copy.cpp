#include "volume/snapshot/content_copy.h"

#include <sys/stat.h>

#include "core/structures/reserved_space.h"
#include "core/structures/sums.h"

namespace pmfuse {
namespace {

constexpr std::uint64_t kTransferStepPages = 1024;

std::uint64_t bytes_of_page(std::uint64_t size_bytes, std::uint64_t index) {
  return std::min(kPageBytes, size_bytes - index * kPageBytes);
}

// Where a write would put the file's pages.
Placement placement_for(Offset inode, const PmAttributes& attributes) {
  const unsigned temperature = attributes.flags & PmAttributes::kTemperature;
  Placement placement{.large_file = attributes.page_count >= kPagesPerExtent ? inode : Offset{}};
  if (temperature == PmAttributes::kHot) placement.head = Head::kHot;
  if (temperature == PmAttributes::kCold) placement.head = Head::kCold;
  return placement;
}

void carry_sum(Medium& medium, Offset from_link, Offset to_link) {
  medium.store(latest_word_at(to_link), PageSum::in(medium.load(latest_word_at(from_link))).word());
}

}  // namespace

std::uint64_t ContentCopy::add(Offset source, const PmAttributes& attributes, Offset copy,
                               RangeSet to_copy) {
  const File file{source, copy, attributes.size_bytes, attributes.is_checked(), attributes.flags};
  if ((attributes.flags & PmAttributes::kInlineData) != 0) {
    copy_inline(file);
    return 0;
  }
  if (attributes.is_mapped()) to_copy.add(kWholeFile);
  list_runs(file, pages_for(file.size_bytes), [](const Run& run) { return run.is_written(); });
  for (Run run : runs_) {
    while (run.count != 0) {
      run = run.after(count_fully_written(from_, source, attributes, run));
      if (run.count == 0) break;
      to_copy.add({run.begin_byte(), run.begin_byte() + kPageBytes});
      run = run.after(1);
    }
  }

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

std::uint64_t ContentCopy::transfer(Offset source, PmAttributes& attributes, Offset copy,
                                    absl::FunctionRef<bool(Offset)> has_several_links,
                                    absl::FunctionRef<void()> on_step) {
  if (!S_ISREG(attributes.mode) && !S_ISLNK(attributes.mode)) return 0;
  const bool had_sums = attributes.is_checked();
  const bool gets_sums = to_.pool().coffer_has(Feature::kChecksums);
  if (had_sums != gets_sums) attributes.feature_flags ^= PmAttributes::kChecked;
  const File file{source,
                  copy,
                  attributes.size_bytes,
                  had_sums && gets_sums,
                  attributes.flags,
                  placement_for(copy, attributes)};
  const auto finish_sums = [&](const Run& run) {
    if (gets_sums) complete_sums(file, run);
    if (had_sums && !gets_sums) verify(file, run);  // Or the damage would never show again.
  };
  if ((attributes.flags & PmAttributes::kInlineData) != 0) {
    copy_inline(file);
    finish_sums({0, 1, Pointer(source)});
    return 0;
  }

  list_runs(file, FileTree::kIndexEnd,
            [](const Run& run) { return run.first && run.first.tag() != kProvisionalTag; });
  std::uint64_t page_count = 0;
  for (Run run : runs_) {
    page_count += run.count;
    if (run.is_written() && run.index + run.count > pages_for(file.size_bytes))
      throw Damage{source, "a file has data past its size"};
    if ((pages_since_step_ += run.count) >= kTransferStepPages) {
      pages_since_step_ = 0;
      on_step();
    }
    while (run.count != 0) {
      if (!run.is_written()) {
        run = run.after(map_new_pages(file, run, kUnwrittenTag).count);
      } else if (run.is_shared() && has_several_links(run.first.offset())) {
        run = run.after(copy_once(file, {run.index, 1, run.first}));
      } else {
        run = run.after(copy_pages(file, {run.index, run.is_shared() ? 1 : run.count, run.first}));
      }
    }
  }
  for (const Run& run : runs_) {
    if (!run.is_written()) continue;
    if (file.is_checked) carry_sums(file, run);
    finish_sums(run);
  }
  return page_count;
}

void ContentCopy::list_runs(const File& file, std::uint64_t end,
                            absl::FunctionRef<bool(const Run&)> is_wanted) {
  runs_.clear();
  copied_.clear();
  FileTree(file.source).scan(from_, 0, end, [&](Run run) {
    if (!is_wanted(run)) return true;
    for (; run.count != 0; run = run.after(runs_.back().count)) {
      const std::uint64_t in_node = PmTreeNode::kSlots - run.index % PmTreeNode::kSlots;
      runs_.push_back({run.index, std::min(run.count, in_node), run.first});
    }
    return true;
  });
}

void ContentCopy::copy_inline(const File& file) {
  medium_.copy(inline_data_of(file.copy), medium_.bytes_at(inline_data_of(file.source)),
               std::min(file.size_bytes, PmInode::kInlineBytes));
  if (file.is_checked) carry_sum(medium_, parent_link_of(file.source), parent_link_of(file.copy));
}

// This and the next two return how many of the run's first pages they have done.
std::uint64_t ContentCopy::share(const File& file, const Run& run) {
  const std::uint64_t count =
      change_.share(run.pages(), FileTree(file.source).link_to(from_, run.index));
  if (count == 0) return 0;
  change_.edit([&](Draft& draft) {
    FileTree(file.copy).map(draft, {run.index, count, Pointer(run.first.offset(), kSharedTag)});
  });
  summary_.shared_pages += count;
  return count;
}

std::uint64_t ContentCopy::copy_pages(const File& file, const Run& run, unsigned tag) {
  const Allocation pages = map_new_pages(file, run, tag);
  for (std::uint64_t i = 0; i < pages.count; ++i) {
    const Offset from = run.first.in_run(i).offset();
    // Another file may have more of a page that it is to share.
    const std::uint64_t bytes =
        tag == kSharedTag ? kPageBytes : bytes_of_page(file.size_bytes, run.index + i);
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

// For one page.
std::uint64_t ContentCopy::copy_once(const File& file, const Run& run) {
  const Offset page = run.first.offset();
  Offset& copy = copies_[extent_of(page)][page % kExtentBytes / kPageBytes];
  if (copy == 0) {
    copy_pages(file, run, kSharedTag);
    copy = FileTree(file.copy).page(to_, run.index).offset();
    return 1;
  }
  if (!file.is_checked && medium_.is_lost(page, kPageBytes)) throw LostData(page, file.source);
  change_.edit([&](Draft& draft) {
    FileTree(file.copy).map(draft, {run.index, 1, Pointer(copy, kSharedTag)});
  });
  change_.share_new(copy);
  ++summary_.shared_pages;
  return 1;
}

// For as many of the run's first pages as can be had in one piece.
Allocation ContentCopy::map_new_pages(const File& file, const Run& run, unsigned tag) {
  Allocation pages;
  change_.edit([&](Draft& draft) {
    pages = draft.new_pages(run.count, file.copy, run.index, file.placement);
    FileTree(file.copy).map(draft, {run.index, pages.count, Pointer(pages.offset, tag)});
  });
  return pages;
}

void ContentCopy::verify(const File& file, const Run& run) const {
  const PmAttributes attributes{.flags = file.flags, .size_bytes = file.size_bytes};
  Blocks blocks(from_, file.source, attributes);
  for (std::uint64_t i = 0; i < run.count; ++i)
    verify_block(from_.pool(), blocks.at(run.index + i));
}

void ContentCopy::carry_sums(const File& file, const Run& run) {
  const Offset from = FileTree(file.source).link_to(from_, run.index);
  const Offset to = FileTree(file.copy).link_to(to_, run.index);
  for (std::uint64_t i = 0; i < run.count; ++i)
    carry_sum(medium_, from + i * sizeof(PmLink), to + i * sizeof(PmLink));
}

// Works out the sums that the source lacks. The copy of a lost page gets a wrong one, so that it
// gives EIO too.
void ContentCopy::complete_sums(const File& file, const Run& run) {
  const PmAttributes attributes{.flags = file.flags, .size_bytes = file.size_bytes};
  Blocks blocks(to_, file.copy, attributes);
  for (std::uint64_t i = 0; i < run.count; ++i) {
    const Block block = blocks.at(run.index + i);
    const bool is_lost = medium_.is_lost(run.first.in_run(i).offset(), block.bytes);
    if (block.data == 0 || (!is_lost && block.sum(medium_).bytes != 0)) continue;
    PageSum sum = extend_sum(medium_, {}, block, block.bytes);
    if (is_lost) sum.crc = ~sum.crc;
    medium_.store(latest_word_at(block.link), sum.word());
  }
}

}  // namespace pmfuse
