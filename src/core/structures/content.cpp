#include "core/structures/content.h"

#include "core/alloc/map_sums.h"
#include "core/alloc/maps.h"
#include "core/structures/reserved_space.h"

namespace pmfuse {
namespace {

// The part of a write that falls within a run.
struct Part {
  FilePosition offset;
  std::span<const std::byte> data;
};

Part part_in(const Run& run, FilePosition offset, std::span<const std::byte> data) {
  const std::uint64_t begin = std::max<std::uint64_t>(offset, run.begin_byte());
  const std::uint64_t end = std::min(offset + data.size(), run.end_byte());
  return {begin, data.subspan(begin - offset, end - begin)};
}

}  // namespace

void for_each_piece(const View& view, Offset inode, const PmAttributes& attributes,
                    FilePosition begin, FilePosition end, absl::FunctionRef<void(Piece)> visit) {
  if (begin >= end) return;
  if ((attributes.flags & PmAttributes::kInlineData) != 0) {
    const std::uint64_t middle = std::clamp<std::uint64_t>(PmInode::kInlineBytes, begin, end);
    if (begin < middle) visit({{inline_data_of(inode) + begin, middle - begin}});
    if (middle < end) visit({{0, end - middle}});
    return;
  }
  FileTree(inode).scan(view, begin / kPageBytes, pages_for(end), [&](const Run& run) {
    const std::uint64_t from = std::max<std::uint64_t>(begin, run.begin_byte());
    visit({{run.is_written() ? run.offset_of(from) : Offset{},
            std::min<std::uint64_t>(end, run.end_byte()) - from},
           run.is_shared()});
    return true;
  });
}

void ContentEditor::write(FilePosition offset, std::span<const std::byte> data) {
  const std::uint64_t end = offset + data.size();
  const bool may_start_inline =
      attributes_.size_bytes == 0 && !shrink_is_pending_ && !attributes_.is_mapped();
  if (may_start_inline && end <= PmInode::kInlineBytes && tree_.is_empty(draft_)) {
    attributes_.flags |= PmAttributes::kInlineData;
  }
  if (is_inline() && end > PmInode::kInlineBytes) leave_inline();
  if (end > attributes_.size_bytes) prepare_growth(offset);
  draft_.note({Edit::kWrite, offset, end, data.data()});

  if (is_inline()) {
    write_existing(inline_data_of(inode_) + offset, offset, data);
  } else {
    for (const Run& run : runs_of(offset, end)) {
      // A longer run has lost a page only since it was listed, and the commit will notice.
      if (run.count == 1 && is_lost(run)) [[unlikely]] {
        replace_lost_page(run, offset, data);
      } else if (run.is_shared() ||
                 (prefers_new_pages_ && run.is_written() && !run.is_in_whole_extent())) {
        replace_pages(run, offset, data);
      } else if (run.is_written()) {
        const Part part = part_in(run, offset, data);
        write_existing(run.offset_of(part.offset), part.offset, part.data);
      } else if (run.first) {
        const Run written = run.as_written(true);
        tree_.map(draft_, written);
        write_new(written, offset, data);
      } else {
        for (std::uint64_t done = 0; done < run.count;) {
          const Run pages = map_new_pages(run.index + done, run.count - done, 0);
          write_new(pages, offset, data);
          done += pages.count;
        }
      }
    }
  }
  attributes_.size_bytes = std::max(attributes_.size_bytes, end);
}

bool ContentEditor::is_lost(const Run& run) const {
  return run.first && draft_.pool().medium().is_lost(run.first.offset(), run.pages().bytes());
}

// A write that leaves none of a lost page's bytes needs none of them, and goes to a new page.
void ContentEditor::replace_lost_page(const Run& page, FilePosition offset,
                                      std::span<const std::byte> data) {
  if (page.is_written() && attributes_.is_mapped()) throw LostData(page.first.offset(), inode_);
  if (page.is_written()) return replace_pages(page, offset, data);
  write_new(map_new_pages(page.index, 1, 0), offset, data);
  free_replaced(page);
}

// The new pages get the data, and around it what the written run shows.
void ContentEditor::replace_pages(const Run& run, FilePosition offset,
                                  std::span<const std::byte> data) {
  for (std::uint64_t done = 0; done < run.count;) {
    const Run pages = map_new_pages(run.index + done, run.count - done, 0);
    const auto keep = [&](std::uint64_t begin, std::uint64_t end) {
      end = std::min(end, attributes_.size_bytes);
      if (begin < end) copy_old_bytes(pages.offset_of(begin), run.offset_of(begin), end - begin);
    };
    const Part part = data.empty() ? Part{pages.end_byte()} : part_in(pages, offset, data);
    keep(pages.begin_byte(), part.offset);
    draft_.fill({pages.offset_of(part.offset), part.data.data(), part.data.size()});
    keep(part.offset + part.data.size(), pages.end_byte());
    done += pages.count;
  }
  free_replaced(run);
}

void ContentEditor::copy_old_bytes(Offset to, Offset from, std::uint64_t bytes) {
  if (!draft_.pool().medium().probe(from, bytes)) draft_.pool().check_content(inode_, from, bytes);
  draft_.fill({to, draft_.pool().medium().bytes_at(from), bytes});
}

void ContentEditor::unshare(FilePosition begin, FilePosition end) {
  if (is_inline() || begin >= end) return;
  for (const Run& run : runs_of(begin, end)) {
    if (run.is_shared()) replace_pages(run, 0, {});
  }
}

// Takes those pages of the run to which no other pointer is left. True if there were any.
bool ContentEditor::take_over(const Run& shared) {
  Medium& medium = draft_.pool().medium();
  const auto is_sole = [&](std::uint64_t i) {
    return share_count_of(medium.load(map_word_at(shared.first.in_run(i).offset()))) == 1;
  };
  bool has_taken = false;
  for (std::uint64_t first = 0, end = 0; first < shared.count; first = ++end) {
    while (end < shared.count && is_sole(end)) ++end;
    if (end == first) continue;
    const Run own{shared.index + first, end - first, Pointer(shared.first.in_run(first).offset())};
    verify_map(draft_.pool(), extent_of(own.first.offset()));
    // The two kinds of word mean the same here, so this may land whatever becomes of the draft.
    mark_allocated(medium, own.pages(), inode_, own.index);
    draft_.depend_on({map_offset_of(own.pages()), map_bytes_of(own.pages())});
    tree_.map(draft_, own);
    has_taken = true;
  }
  return has_taken;
}

void ContentEditor::put_shared(const Run& run, std::uint64_t size_bytes) {
  if (is_inline()) leave_inline();
  if (run.begin_byte() > attributes_.size_bytes) prepare_growth(run.begin_byte());
  attributes_.size_bytes = std::max(attributes_.size_bytes, size_bytes);
  Runs replaced;
  tree_.scan(draft_, run.index, run.index + run.count, [&](const Run& old) {
    if (old.first) replaced.push_back(old);
    return true;
  });
  if (!run.first) {
    for (const Run& old : replaced) {
      if (old.is_written()) free_pages(old.index, old.index + old.count);
    }
    return;
  }
  tree_.map(draft_, run);
  attributes_.page_count += run.count;
  for (const Run& old : replaced) free_replaced(old);
}

void ContentEditor::free_replaced(const Run& run) {
  tree_.free(draft_, run);
  attributes_.page_count -= run.count;
}

// Writes into storage that already holds the file's bytes, starting at `at`.
void ContentEditor::write_existing(Offset at, FilePosition offset,
                                   std::span<const std::byte> data) {
  const std::uint64_t visible =
      std::clamp<std::uint64_t>(attributes_.size_bytes, offset, offset + data.size()) - offset;
  draft_.overwrite({at, data.data(), visible});
  draft_.fill({at + visible, data.data() + visible, data.size() - visible});
}

// Writes into pages that held something else. Only the bytes that the data leaves bare are zeroed.
void ContentEditor::write_new(const Run& run, FilePosition offset,
                              std::span<const std::byte> data) {
  const Part part = part_in(run, offset, data);
  const std::uint64_t end = part.offset + part.data.size();
  if (part.offset != run.begin_byte() || end < std::min(attributes_.size_bytes, run.end_byte()))
    note_gap(attributes_);
  draft_.fill({run.first.offset(), nullptr, part.offset - run.begin_byte()});
  draft_.fill({run.offset_of(part.offset), part.data.data(), part.data.size()});
  draft_.fill(
      {run.offset_of(end), nullptr, std::clamp(attributes_.size_bytes, end, run.end_byte()) - end});
}

void ContentEditor::resize(std::uint64_t size_bytes) {
  if (size_bytes > attributes_.size_bytes) {
    prepare_growth(size_bytes);
  } else if (!attributes_.is_mapped()) {
    free_pages(pages_for(size_bytes), FileTree::kIndexEnd);
    if (size_bytes == 0) {
      attributes_.flags &= ~PmAttributes::kInlineData;
      attributes_.device = 0;
    }
  }
  attributes_.size_bytes = size_bytes;
}

// Makes the bytes past the size safe to write, and those up to `zeros_end` read as zeros.
void ContentEditor::prepare_growth(std::uint64_t zeros_end) {
  if (is_inline() && shrink_is_pending_) leave_inline();
  const std::uint64_t size = attributes_.size_bytes;
  const std::uint64_t gap = std::max(zeros_end, size) - size;
  if (attributes_.is_mapped()) {
    return for_each_piece(draft_, inode_, attributes_, size, size + gap, [&](Range piece) {
      if (piece.offset != 0) draft_.fill({piece.offset, nullptr, piece.bytes});
    });
  }
  if (is_inline()) {
    const std::uint64_t room = PmInode::kInlineBytes - std::min(size, PmInode::kInlineBytes);
    draft_.fill({inline_data_of(inode_) + size, nullptr, std::min(gap, room)});
    return;
  }
  const std::uint64_t used = size % kPageBytes;
  if (used == 0 || (gap == 0 && !shrink_is_pending_)) return;
  const Run tail = runs_of(size, size + 1).front();
  if (!tail.is_written()) return;
  if (gap != 0) note_gap(attributes_);
  Offset page = tail.first.offset();
  if (shrink_is_pending_ || tail.is_shared()) {
    page = copy_to_new_page(tail.index, page, used);
    free_replaced(tail);
  }
  draft_.fill({page + used, nullptr, std::min(gap, kPageBytes - used)});
}

void ContentEditor::leave_inline() {
  const std::uint64_t used = std::min(attributes_.size_bytes, PmInode::kInlineBytes);
  const Offset page = copy_to_new_page(0, inline_data_of(inode_), used);
  draft_.fill({page + used, nullptr, std::min(attributes_.size_bytes, kPageBytes) - used});
  attributes_.flags &= ~PmAttributes::kInlineData;
}

Offset ContentEditor::copy_to_new_page(std::uint64_t index, Offset from, std::uint64_t bytes) {
  const Offset page = map_new_pages(index, 1, 0).first.offset();
  copy_old_bytes(page, from, bytes);
  shrink_is_pending_ = false;  // The durable view has never seen this page.
  prefers_new_pages_ = false;  // And it has no bytes yet that could be copied again.
  return page;
}

Placement ContentEditor::placement() const {
  constexpr std::array kHeads = {Head::kWarm, Head::kHot, Head::kWarm, Head::kCold};
  // A file is large by its pages and not its size, since a sparse file may be of any size.
  const bool is_large = std::max(attributes_.page_count, expected_pages_) >= kPagesPerExtent;
  return {.head = kHeads[(attributes_.flags & PmAttributes::kTemperature) / PmAttributes::kHot],
          .large_file = is_large ? inode_ : Offset{}};
}

Run ContentEditor::map_new_pages(std::uint64_t index, std::uint64_t wanted, unsigned tag) {
  const Allocation pages = draft_.new_pages(wanted, inode_, index, placement());
  const Run run{index, pages.count, Pointer(pages.offset, tag)};
  tree_.map(draft_, run);
  attributes_.page_count += run.count;
  return run;
}

void ContentEditor::reserve(FilePosition begin, FilePosition end, unsigned tag) {
  // A call that only moves inline bytes to a page reserves nothing.
  const std::uint64_t inline_bytes =
      is_inline() ? std::min(attributes_.size_bytes, PmInode::kInlineBytes) : 0;
  if (tag == kUnwrittenTag && end > inline_bytes) attributes_.device |= kHadReservation;
  if (is_inline()) leave_inline();
  for (const Run& run : runs_of(begin, end)) {
    if (run.is_written() && tag == kUnwrittenTag && begin < attributes_.size_bytes)
      note_gap(attributes_);
    if (run.is_shared() && tag == kUnwrittenTag) replace_pages(run, 0, {});
    if (run.first.tag() == kProvisionalTag)
      tree_.map(draft_, {run.index, run.count, Pointer(run.first.offset(), tag)});
    for (std::uint64_t done = 0; !run.first && done < run.count;) {
      done += map_new_pages(run.index + done, run.count - done, tag).count;
    }
  }
}

void ContentEditor::zero(FilePosition begin, FilePosition end) {
  end = std::min<std::uint64_t>(end, attributes_.size_bytes);
  if (is_inline()) end = std::min<std::uint64_t>(end, PmInode::kInlineBytes);
  if (begin >= end) return;
  unshare(begin, end);
  draft_.note({Edit::kWrite, begin, end});
  for_each_piece(draft_, inode_, attributes_, begin, end, [&](Range piece) {
    if (piece.offset != 0) draft_.overwrite({piece.offset, nullptr, piece.bytes});
  });
}

void ContentEditor::punch(FilePosition begin, FilePosition end) {
  // The rest of the last page means nothing, so a hole that reaches the size takes that page too.
  if (end >= attributes_.size_bytes)
    end = std::max<std::uint64_t>(end, pages_for(attributes_.size_bytes) * kPageBytes);
  const std::uint64_t first = pages_for(begin);
  const std::uint64_t last = end / kPageBytes;
  if (is_inline() || first >= last) {
    zero(begin, end);
    return;
  }
  zero(begin, first * kPageBytes);
  zero(last * kPageBytes, end);
  free_pages(first, last);
}

// For a range that is about to change. It first takes over the shared pages that it can.
ContentEditor::Runs ContentEditor::runs_of(std::uint64_t begin, std::uint64_t end) {
  Runs runs;
  tree_.scan(draft_, begin / kPageBytes, pages_for(end), [&](const Run& run) {
    if (!is_lost(run)) [[likely]] {
      runs.push_back(run);
      return true;
    }
    // Each lost page is a run of its own.
    for (std::uint64_t i = 0; i < run.count; ++i)
      runs.push_back({run.index + i, 1, run.first.in_run(i)});
    return true;
  });
  bool has_changed = false;
  for (const Run& run : runs) {
    // A page that is replaced anyway must not have its link changed twice, or no intent holds all.
    if (run.is_shared() && !prefers_new_pages_ && !is_lost(run)) has_changed |= take_over(run);
  }
  return has_changed ? runs_of(begin, end) : runs;
}

}  // namespace pmfuse
