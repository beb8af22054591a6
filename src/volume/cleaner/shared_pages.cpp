#include "volume/cleaner/shared_pages.h"

#include <deque>

#include "core/fs/inode_ops.h"
#include "volume/cleaner/sharers.h"
#include "volume/coffer.h"

namespace pmfuse {
namespace {

class SharedMover {
 public:
  SharedMover(Call& call, std::uint32_t extent) : call_(call), fs_(call.fs), extent_(extent) {}

  // Locks the files, and finds what they really have. False if one is busy.
  bool find_links(std::span<const SharedRun> hints) {
    CachedInode* file = nullptr;
    Offset inode = 0;
    std::uint64_t read_up_to = 0;  // Hints may overlap.
    for (const SharedRun& hint : hints) {
      if (std::exchange(inode, hint.inode) != hint.inode) {
        Pin pin = call_.try_pin(inode);
        file = pin && !pin->is_directory() ? &*pins_.emplace_back(std::move(pin)) : nullptr;
        read_up_to = 0;
        if (file != nullptr && !try_write_lock_briefly(call_, *file)) return false;
        if (file != nullptr) locks_.emplace_back(call_, *file, std::adopt_lock);
      }
      if (file != nullptr)
        add_links(*file, std::max(hint.index, read_up_to), hint.index + hint.count);
      read_up_to = std::max(read_up_to, hint.index + hint.count);
    }
    return true;
  }

  // Returns how many pages it has moved.
  std::uint64_t move(std::vector<LostData>& lost) {
    try {
      for (const Holding& holding : holdings_) move_first_links(holding, lost);
    } catch (const OutOfSpace&) {
      // The pages that have moved must still take their other links with them.
    }
    if (moved_pages_ == 0) return 0;
    if (!fs_.persister.await_drain()) throw Damage(kMediumFailed);
    for (const Holding& holding : holdings_) move_other_links(holding);
    return moved_pages_;
  }

 private:
  struct Holding {
    CachedInode* file;
    Run run;
  };
  struct Page {
    std::uint64_t links = 0;
    const Holding* first_holder = nullptr;  // Null until it has moved.
    Offset copy = 0;
  };

  Page& page_of(const Run& run, std::uint64_t i) {
    return pages_[run.first.offset() % kExtentBytes / kPageBytes + i];
  }

  void add_links(CachedInode& file, std::uint64_t begin, std::uint64_t end) {
    FileTree(file.offset).scan(fs_.view(), begin, end, [&](const Run& run) {
      if (!run.is_written() || extent_of(run.first.offset()) != extent_) return true;
      holdings_.push_back({&file, run});
      for (std::uint64_t i = 0; i < run.count; ++i) ++page_of(run, i).links;
      return true;
    });
  }

  // Visits the parts of a run in which each page `is_wanted` and `follows` the one before it. They
  // are short enough for one record.
  static void for_each_part(const Run& run, absl::FunctionRef<bool(std::uint64_t)> is_wanted,
                            absl::FunctionRef<bool(std::uint64_t)> follows,
                            absl::FunctionRef<void(const Run&)> visit) {
    for (std::uint64_t first = 0, end = 1; first < run.count; first = end++) {
      if (!is_wanted(first)) continue;
      const std::uint64_t limit = std::min(run.count, first + ContentEditor::kStepPages);
      while (end < limit && is_wanted(end) && follows(end)) ++end;
      visit({run.index + first, end - first, run.first.in_run(first)});
    }
  }

  void move_first_links(const Holding& holding, std::vector<LostData>& lost) {
    const auto can_move = [&](std::uint64_t i) {
      const Page& page = page_of(holding.run, i);
      const Offset at = map_word_at(holding.run.first.in_run(i).offset());
      return page.first_holder == nullptr && page.links <= kShareCountMax &&
             fs_.pool.medium().load(at) == shared_word(page.links);
    };
    const auto move_part = [&](const Run& part) {
      try {
        if (fs_.health.is_writable() &&
            move_file_pages(call_, *holding.file, part.index, part.pages()) != 0) {
          note_copies(holding, part);
          moved_pages_ += part.count;
        }
      } catch (const LostData& one) {
        lost.push_back(one);
      }
    };
    for_each_part(
        holding.run, can_move, [](std::uint64_t) { return true; }, move_part);
  }

  void note_copies(const Holding& holding, const Run& old) {
    const Offset inode = holding.file->offset;
    FileTree(inode).scan(fs_.view(), old.index, old.index + old.count, [&](const Run& copy) {
      fs_.host.note_sharing(inode, copy.index, copy.pages());
      for (std::uint64_t i = 0; i < copy.count; ++i) {
        Page& page = page_of(old, copy.index - old.index + i);
        page.first_holder = &holding;
        page.copy = copy.first.in_run(i).offset();
      }
      return true;
    });
  }

  void move_other_links(const Holding& holding) {
    const Run& run = holding.run;
    const auto must_follow = [&](std::uint64_t i) {
      return page_of(run, i).first_holder != nullptr && page_of(run, i).first_holder != &holding;
    };
    const auto follows = [&](std::uint64_t i) {
      return page_of(run, i).copy == page_of(run, i - 1).copy + kPageBytes;
    };
    for_each_part(run, must_follow, follows, [&](const Run& old) {
      if (fs_.health.is_writable()) point_at_copies(*holding.file, old);
    });
  }

  // To the file's checksums this is an ordinary move, so each link keeps its own.
  void point_at_copies(CachedInode& file, const Run& old) {
    const Run copies{old.index, old.count, Pointer(page_of(old, 0).copy, kSharedTag)};
    fs_.host.note_sharing(file.offset, copies.index, copies.pages());
    Transaction transaction(call_);
    transaction.edit(file);
    Draft& draft = transaction.draft();
    if (draft.share(copies.pages()) != copies.count)
      throw Damage{map_word_at(copies.first.offset()),
                   "a page that has just moved is at its limit"};
    FileTree(file.offset).map(draft, copies);
    draft.free(old.pages());
    transaction.publish();
  }

  Call& call_;
  FileSystem& fs_;
  const std::uint32_t extent_;
  std::vector<Pin> pins_;
  std::deque<WriteLock> locks_;  // They go before the pins.
  std::vector<Holding> holdings_;
  std::vector<Page> pages_ = std::vector<Page>(kPagesPerExtent);
  std::uint64_t moved_pages_ = 0;
};

}  // namespace

Relocation move_shared_pages(Call& call, std::uint32_t extent) {
  Sharers& sharers = Coffer::of(call).cleaner.sharers();
  Relocation relocation{.had_pages = true, .met_busy_file = !sharers.read_busy_files(call)};
  std::vector<LostData> lost;
  if (SharedMover mover(call, extent); mover.find_links(sharers.runs_in(extent))) {
    relocation.moved_pages = mover.move(lost);
  } else {
    relocation.met_busy_file = true;
  }
  // A page that cannot be read stays where it is. Finding its file's name takes locks.
  for (const LostData& one : lost) call.fs.host.report_lost_data(call, one);
  return relocation;
}

}  // namespace pmfuse
