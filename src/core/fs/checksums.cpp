#include "core/fs/checksums.h"

#include "core/structures/sums.h"

namespace pmfuse {
namespace {

using SumLinks = absl::InlinedVector<Offset, 8>;

// Visits the blocks of the range that have bytes in the pool, without stepping through holes.
void for_each_block(const View& view, const CachedInode& file, FileRange range,
                    absl::FunctionRef<void(const Block&)> visit) {
  const PmAttributes& attributes = file.attributes();
  const std::uint64_t end = std::min<std::uint64_t>(range.end, attributes.size_bytes);
  if (range.begin >= end) return;
  Blocks blocks(view, file.offset, attributes);
  const auto visit_pages = [&](std::uint64_t first, std::uint64_t count) {
    for (std::uint64_t index = first; index < first + count; ++index) {
      if (const Block block = blocks.at(index); block.data != 0) visit(block);
    }
  };
  const std::uint64_t first = range.begin / kPageBytes;
  if ((attributes.flags & PmAttributes::kInlineData) != 0) return visit_pages(first, 1);
  if (pages_for(end) - first <= PmTreeNode::kSlots)
    return visit_pages(first, pages_for(end) - first);
  FileTree(file.offset).scan(view, first, pages_for(end), [&](const Run& run) {
    if (run.is_written()) visit_pages(run.index, run.count);
    return true;
  });
}

// Afterwards the two views of the file agree, and no sum is on its way.
void persist_records(Call& call, const CachedInode& file) {
  if (!call.fs.persister.is_known_durable(file.last_record) &&
      !call.fs.persister.persist(file.last_record)) {
    throw Damage(kMediumFailed);
  }
}

// Flushes each line once, if the links are in order.
void flush_links(Medium& medium, FlushSite site, std::span<const Offset> links) {
  Offset line = 0;
  for (const Offset link : links) {
    if (std::exchange(line, link / kLineBytes) != link / kLineBytes)
      medium.flush(site, link, sizeof(PmLink));
  }
}

// A word that looks erased is erased again, since a killed process may have left it unflushed.
void erase_durably(Medium& medium, std::span<const Offset> links) {
  if (links.empty()) return;
  for (const Offset link : links) medium.store(latest_word_at(link), 0);
  flush_links(medium, FlushSite::kErasedSum, links);
  if (!medium.fence(FenceSite::kErasedSum)) throw Damage(kMediumFailed);
}

// Works out the sums of the pages that one transaction touches.
class SumUpdate {
 public:
  SumUpdate(Call& call, Draft& draft, const CachedInode& file, const PmAttributes& after)
      : call_(call),
        draft_(draft),
        file_(file),
        after_(after),
        view_(call.fs.view()),
        old_blocks_(view_, file.offset, file.attributes()),
        new_blocks_(draft, file.offset, after) {}

  bool run() {
    const std::uint64_t old_size = file_.attributes().size_bytes;
    const std::uint64_t kept = std::min(old_size, after_.size_bytes);
    absl::InlinedVector<FileRange, 4> ranges;
    for (const Edit& edit : draft_.edits()) ranges.push_back({edit.begin, edit.end});
    if (old_size != after_.size_bytes && kept % kPageBytes != 0) ranges.push_back({kept, kept + 1});
    std::ranges::sort(ranges, {}, &FileRange::begin);

    std::uint64_t index = 0;
    for (const FileRange range : ranges) {
      for (index = std::max(index, range.begin / kPageBytes); index < pages_for(range.end);) {
        const std::uint64_t carried = carry_shared_sums(index);
        if (carried == 0) update(index);
        index += std::max<std::uint64_t>(carried, 1);
      }
    }
    // A mapped file keeps the pages that are cut off, and zeroes them.
    if (after_.is_mapped() && kept < old_size) {
      for_each_block(view_, file_, {pages_for(kept) * kPageBytes, old_size},
                     [&](const Block& block) { erase(block); });
    }
    erase_durably(call_.fs.pool.medium(), erased_);
    return may_hide_damage_;
  }

 private:
  // A quicker update() for the whole pages that a large clone shares, up to the end of their node.
  // Returns how many it has done. A sum that must wait for the record has that persisted at once,
  // which on PM is cheaper than checking the pages.
  std::uint64_t carry_shared_sums(std::uint64_t index) {
    Medium& medium = call_.fs.pool.medium();
    if (after_.size_bytes <= kExtentBytes || medium.is_paged()) return 0;
    const Edit* const edit = edit_of({.inode = file_.offset, .index = index, .bytes = kPageBytes});
    if (edit == nullptr || edit->kind != Edit::kShare) return 0;
    const std::uint64_t count =
        std::min(std::min(edit->end, after_.size_bytes) / kPageBytes - index,
                 PmTreeNode::kSlots - index % PmTreeNode::kSlots);
    const Offset from = edit->source_link + (index - edit->begin / kPageBytes) * sizeof(PmLink);
    const Offset to = FileTree(file_.offset).link_to(draft_, index);
    const bool is_new_node = draft_.is_in_new_slot(to);
    may_hide_damage_ |= !is_new_node;
    for (std::uint64_t i = 0; i < count; ++i) {
      const PageSum sum = PageSum::in(medium.load(latest_word_at(from + i * sizeof(PmLink))));
      if (sum.bytes != kPageBytes) return i;
      if (is_new_node) {
        medium.store(latest_word_at(to + i * sizeof(PmLink)), sum.word());
      } else {
        draft_.set_sum(to + i * sizeof(PmLink), sum);
      }
    }
    return count;
  }

  void update(std::uint64_t index) {
    const Block block = new_blocks_.at(index);
    if (block.data == 0) return;
    const Pool& pool = call_.fs.pool;
    const std::uint64_t first = index * kPageBytes;
    const Edit* const edit = edit_of(block);
    if (edit != nullptr && edit->kind == Edit::kShare) {
      const Offset link = edit->source_link + (first - edit->begin) / kPageBytes * sizeof(PmLink);
      const Block source{block.inode, index, link, block.data, block.bytes};
      return set(block, sum_after(pool, source, nullptr, block.bytes), &source);
    }

    const Block old = old_blocks_.at(index);
    const bool changes_old_bytes =
        block.bytes < old.bytes || (edit != nullptr && edit->begin < first + old.bytes);
    if (block.data == old.data && changes_old_bytes) erase(old);
    // The inline area may have been in use before, and nothing shows it now.
    if (old.data == 0 && block.link == parent_link_of(block.inode)) {
      pool.medium().store(latest_word_at(block.link), 0);
      draft_.depend_on({block.link, sizeof(PmLink)});
    }
    // A mapped file's page is summed afresh in the end, so its damage must not go unnoticed here.
    if (after_.is_mapped() && changes_old_bytes && is_intact(pool.medium(), old)) return;
    const bool keeps_sum = after_.is_mapped() && !changes_old_bytes;
    // An overwrite checks what it leaves, and a plain append leaves the old sum in place meanwhile.
    const bool is_vouched_for = changes_old_bytes ? edit != nullptr : !has_moved(old, block);
    set(block, keeps_sum ? old.sum(pool.medium()) : sum_after(pool, old, edit, block.bytes),
        is_vouched_for ? nullptr : &old);
  }

  bool has_moved(const Block& old, const Block& block) const {
    return old.data != 0 && (old.link != block.link || view_.get(old.link) != draft_.get(old.link));
  }

  // The edit that gives the block new bytes. There is at most one.
  const Edit* edit_of(const Block& block) const {
    const FileRange bytes{block.index * kPageBytes, block.index * kPageBytes + block.bytes};
    for (const Edit& edit : draft_.edits()) {
      if (edit.kind != Edit::kMove && overlap({edit.begin, edit.end}, bytes)) return &edit;
    }
    return nullptr;
  }

  void erase(const Block& block) {
    if (erased_.empty()) persist_records(call_, file_);
    erased_.push_back(block.link);
  }

  // `origin` has the bytes that the sum is carried over from.
  void set(const Block& block, PageSum sum, const Block* origin) {
    if (sum.bytes != 0 && !draft_.set_sum(block.link, sum) && origin != nullptr)
      may_hide_damage_ |= !is_intact(call_.fs.pool.medium(), *origin);
  }

  Call& call_;
  Draft& draft_;
  const CachedInode& file_;
  const PmAttributes& after_;
  const View view_;
  Blocks old_blocks_;
  Blocks new_blocks_;
  SumLinks erased_;
  bool may_hide_damage_ = false;
};

}  // namespace

void verify_content(const FileSystem& fs, const CachedInode& file, FileRange range) {
  if (!file.attributes().is_checked()) return;
  // The CPU fetches ahead only within a page, and once it has seen a few lines read. So the start
  // of each block is asked for while the one before it is summed.
  constexpr std::uint64_t kStartBytes = 8 * kLineBytes;
  Block previous{};
  for_each_block(fs.view(), file, range, [&](const Block& block) {
    for (std::uint64_t at = 0; at < std::min(block.bytes, kStartBytes); at += kLineBytes)
      __builtin_prefetch(fs.pool.medium().bytes_at(block.data + at), /*rw=*/0, /*locality=*/2);
    verify_block(fs.pool, std::exchange(previous, block));
  });
  verify_block(fs.pool, previous);
}

bool update_sums(Call& call, Draft& draft, const CachedInode& file, const PmAttributes& after) {
  if (draft.edits().empty() && after.size_bytes == file.attributes().size_bytes) return false;
  return SumUpdate(call, draft, file, after).run();
}

bool overwrite_with_sums(Call& call, const CachedInode& file, FilePosition offset,
                         std::span<const std::byte> data, std::span<const Copy> copies) {
  Medium& medium = call.fs.pool.medium();
  const bool gets_sums = !file.attributes().is_mapped();
  const Edit write{Edit::kWrite, offset, offset + data.size(), data.data()};
  persist_records(call, file);
  SumLinks links;
  absl::InlinedVector<std::uint64_t, 8> sums;
  for_each_block(call.fs.view(), file, {write.begin, write.end}, [&](const Block& block) {
    links.push_back(block.link);
    // A page that has a sum is checked even if it gets no new one.
    if (!gets_sums && block.sum(medium).bytes == 0) return;
    const PageSum sum = sum_after(call.fs.pool, block, &write, block.bytes);
    if (gets_sums) sums.push_back(sum.word());
  });

  erase_durably(medium, links);
  if (!overwrite_durably(call, copies)) return false;
  for (std::size_t i = 0; i < sums.size(); ++i) medium.store(latest_word_at(links[i]), sums[i]);
  if (gets_sums) flush_links(medium, FlushSite::kNewSum, links);
  return true;
}

void erase_sums(Call& call, CachedInode& file, FileRange range) {
  if (!file.attributes().is_checked()) return;
  lock_out_overwrites(call.fs, file);
  persist_records(call, file);
  SumLinks links;
  for_each_block(call.fs.view(), file, range,
                 [&](const Block& block) { links.push_back(block.link); });
  erase_durably(call.fs.pool.medium(), links);
}

std::uint64_t add_missing_sums(Call& call, CachedInode& file, FileRange range) {
  if (!file.attributes().is_checked()) return 0;
  lock_out_overwrites(call.fs, file);
  persist_records(call, file);
  const Pool& pool = call.fs.pool;
  Transaction transaction(call);
  std::uint64_t count = 0;
  for_each_block(transaction.draft(), file, range, [&](const Block& block) {
    if (block.sum(pool.medium()).bytes >= block.bytes) return;
    const PageSum sum = sum_after(pool, block, nullptr, block.bytes);
    if (sum.bytes == 0) return;
    // A program may have stored here through a mapping, and never flushed.
    transaction.draft().depend_on({block.data, block.bytes});
    transaction.draft().set_sum(block.link, sum);
    ++count;
  });
  if (count == 0) return 0;
  transaction.edit(file);
  transaction.publish();
  return count;
}

}  // namespace pmfuse
