// Getting a range of a file ready to be mapped.

#include "base/sizes.h"
#include "core/fs/checksums.h"
#include "core/fs/clone.h"
#include "core/fs/flags.h"
#include "core/fs/inode_ops.h"
#include "core/fs/mapped.h"
#include "core/structures/reserved_space.h"
#include "format/superblock.h"
#include "volume/coffer_table.h"
#include "volume/mapping/mapping.h"
#include "volume/mapping/whole_extents.h"
#include "volume/shared_pages.h"

namespace pmfuse {
namespace {

// Other files may take each extent that has been freed for this one.
constexpr int kCleaningsPerChunkMax = 16;

// What a range has and lacks, in pages.
struct Survey {
  std::uint64_t present = 0;
  std::uint64_t missing = 0;
  std::uint64_t missing_past_size = 0;  // Of those, leaving out the granule that has the last byte.
  std::uint64_t shared = 0;             // In the whole file, since a mapped one has none.
  bool has_lost_pages = false;
  bool is_in_snapshot = false;
};

Survey survey(const Call& call, const CachedInode& file, FileRange range,
              std::uint64_t granule_bytes) {
  const std::uint64_t end = round_out({0, file.attributes().size_bytes + 1}, granule_bytes).end;
  Survey found;
  const auto count = [&](const Run& run) {
    (run.first ? found.present : found.missing) += run.count;
    if (run.first) {
      found.has_lost_pages |=
          call.fs.pool.medium().is_lost(run.first.offset(), run.pages().bytes());
    } else if (run.end_byte() > end) {
      found.missing_past_size += (run.end_byte() - std::max(end, run.begin_byte())) / kPageBytes;
    }
    return true;
  };
  FileTree(file.offset)
      .scan(call.fs.view(), range.begin / kPageBytes, range.end / kPageBytes, count);
  for (const FileRange part : shared_parts(call, file, kWholeFile))
    found.shared += (part.end - part.begin) / kPageBytes;
  found.is_in_snapshot = is_in_snapshot(file.flags());
  return found;
}

tl::unexpected<Problem> cannot_map(int error) {
  if (error == ENOSPC) return problem(error, "the pool is too full to give the mapping its pages");
  if (error == EDQUOT) return problem(error, "the quota leaves no room for the mapping's pages");
  if (error == EROFS) return problem(EOPNOTSUPP, "the coffer is read-only");
  return problem(error);
}

template <class T>
Outcome<T> explained(Result<T> result) {
  return std::move(result).map_error([](int error) { return cannot_map(error).value(); });
}

tl::unexpected<Problem> refuse_bad_pages() {
  return problem(EOPNOTSUPP, "the range has bad pages");
}

// Refuses what is bound to fail before any space is taken, so that nobody else runs short.
Outcome<> check_fits(Volume& volume, Ino ino, const Survey& found) {
  const std::uint64_t needed = found.missing + found.shared;
  if (needed == 0) return {};
  const Space space = PMFUSE_TRY(explained(volume.space(ino)));
  if (found.present + found.missing > space.total_pages) {
    return problem(EOPNOTSUPP,
                   fmt::format("a mapping of {} could never fit the pool or the quota",
                               format_size((found.present + found.missing) * kPageBytes)));
  }
  // The program has asked for addresses there, and not for space.
  if (found.missing_past_size > space.available_pages / 2) {
    return problem(EOPNOTSUPP,
                   fmt::format("the mapping reaches {} past the end of the file, which is over "
                               "half of the free space",
                               format_size(found.missing_past_size * kPageBytes)));
  }
  // Other coffers may hold free pages that they can give up.
  std::uint64_t available = space.available_pages;
  for (std::uint64_t cleanings = 0; needed > available; ++cleanings) {
    const int error = lack_of_space(volume, ino);
    if (error == EDQUOT || cleanings > space.total_pages * kPageBytes / kExtentBytes ||
        !free_an_extent_of_another(volume, volume.coffer_of(ino))) {
      return cannot_map(error);
    }
    available = PMFUSE_TRY(explained(volume.space(ino))).available_pages;
  }
  return {};
}

Result<> set_flag(Call& call, CachedInode& file, bool is_writable) {
  if (!call.fs.health.is_writable() || is_in_snapshot(file.flags())) return refuse(EROFS);
  if (is_writable && is_protected(file.flags())) return refuse(EPERM);
  CofferTable& table = Coffer::of(call).table;
  PMFUSE_TRY(end_leftover_mapping(call, file));
  // Under the same hold of the lock as the flag, so that nobody shares a page in between.
  if (!file.attributes().is_mapped() && call.fs.pool.coffer_has(Feature::kClones))
    PMFUSE_TRY(unshare_range(call, file, kWholeFile));
  MappedFile& books = table.mapped_files.add(file.offset);
  if (file.attributes().is_mapped() && !is_writable) return {};
  PMFUSE_TRY(table.provisional_feature.turn_on());
  PMFUSE_TRY(with_transaction(call, [&](Transaction& transaction) -> Result<> {
    edit_pages(transaction, file).reserve(0, 0);  // Only moves inline data to a page.
    // Nobody hears of the stores themselves.
    if (is_writable) transaction.edit_modified(file);
    transaction.edit(file).attributes.feature_flags |= PmAttributes::kMapped;
    transaction.publish();
    return {};
  }));
  if (is_writable) books.stamped_time = file.attributes().modify_time;
  // Until a pending shrink is durable, the bytes past the size must not change.
  return call.fs.persister.persist(file.last_record);
}

bool has_all_of(const RangeSet& set, FileRange range) {
  const std::optional<FileRange> first = set.first_within(range);
  return first && first->begin == range.begin && first->end == range.end;
}

// Makes every page of a run that is not written a written page of zeros.
Result<> write_zeros(Call& call, CachedInode& file, Run run) {
  const FileTree tree(file.offset);
  while (run.count != 0) {
    const std::uint64_t done =
        PMFUSE_TRY(with_transaction(call, [&](Transaction& transaction) -> Result<std::uint64_t> {
          transaction.allow_streaming();
          PmAttributes& attributes = transaction.edit(file).attributes;
          Draft& draft = transaction.draft();
          note_gap(attributes);
          Run step = run.as_written(true);
          step.count = std::min(run.count, ContentEditor::kStepPages);
          if (!run.first) {
            const Allocation pages = draft.new_pages(step.count, file.offset, run.index, {});
            step = {run.index, pages.count, Pointer(pages.offset)};
            attributes.page_count += pages.count;
          }
          tree.map(draft, step);
          draft.fill({step.first.offset(), nullptr, step.pages().bytes()});
          transaction.publish();
          return step.count;
        }));
    run = run.after(done);
  }
  return {};
}

class Preparation {
 public:
  Preparation(Volume& volume, Ino ino, const MappingWish& wish)
      : volume_(volume),
        ino_(ino),
        wish_(wish),
        range_(round_out(wish.range, wish.granule_bytes)) {}

  Result<> run(absl::FunctionRef<bool()> gives_up) {
    for (std::uint64_t begin = range_.begin; begin < range_.end;) {
      if (gives_up()) return refuse(EINTR);
      const FileRange part{
          begin, std::min<std::uint64_t>(range_.end, (begin / kExtentBytes + 1) * kExtentBytes)};
      PMFUSE_TRY(prepare(part));
      begin = part.end;
    }
    return volume_.persist(ino_);
  }

  bool has_met_bad_page() const { return has_met_bad_page_; }

 private:
  bool needs_whole_extents() const { return wish_.granule_bytes == kExtentBytes; }

  // The cleaner may have to move this very file's pages, so it runs with the file unlocked.
  Result<> prepare(FileRange part) {
    const auto attempt = [&](Call& call, CachedInode& file) {
      return try_prepare(call, file, part);
    };
    for (int cleanings = 0;
         !PMFUSE_TRY(with_locked_file<LockMode::kWrite>(volume_, ino_, attempt));) {
      if (const std::optional<std::uint32_t> extent = std::exchange(in_the_way_, std::nullopt)) {
        may_make_way_ = try_to_free_extent(volume_, volume_.coffer_of(ino_), *extent);
        continue;
      }
      if (++cleanings <= kCleaningsPerChunkMax && free_an_extent(volume_, volume_.coffer_of(ino_)))
        continue;
      if (needs_whole_extents()) return refuse(lack_of_space(volume_, ino_));
      has_extents_ = false;
    }
    return {};
  }

  // False if it needs the cleaner.
  Result<bool> try_prepare(Call& call, CachedInode& file, FileRange part) {
    MappedFile& books = *Coffer::of(call).table.mapped_files.find(file.offset);
    const bool is_new = !has_all_of(books.ranges, part);
    const bool becomes_writable = wish_.is_writable && !has_all_of(books.writable, part);
    if (is_new || becomes_writable) verify(call, file, part);
    if (is_new) {
      const std::vector<Run> runs = runs_in(call, file, part);
      for (const Run& run : runs) {
        if (!run.first || run.first.tag() == kProvisionalTag)
          books.spare.add({run.begin_byte(), run.end_byte()});
      }
      const bool moves = has_extents_ && part.end - part.begin == kExtentBytes &&
                         !books.ranges.first_within(part) &&
                         !std::ranges::all_of(runs, &Run::is_in_whole_extent);
      if (moves) {
        if (!PMFUSE_TRY(move(call, file, part))) return false;
      } else {
        PMFUSE_TRY(prepare_in_place(call, file, part, books, runs));
      }
      books.ranges.add(part);
    }
    if (becomes_writable) {
      erase_sums(call, file, part);
      books.writable.add(part);
    }
    return true;
  }

  // No load is checked later, and the checksum that a page gets in the end would hide its damage.
  void verify(Call& call, CachedInode& file, FileRange part) {
    lock_out_overwrites(call.fs, file);
    try {
      verify_content(call.fs, file, part);
    } catch (const LostData&) {
      has_met_bad_page_ = true;
      throw;  // It is logged once the file is unlocked.
    }
  }

  Result<bool> move(Call& call, CachedInode& file, FileRange chunk) {
    if (!std::exchange(has_feature_, true))
      PMFUSE_TRY(enable_feature(call.fs.pool.medium(), Feature::kWholeExtents));
    if (may_make_way_ && is_piece_too_short() && !std::exchange(has_made_way_, true)) {
      const Coffer& coffer = Coffer::of(call);
      const ExtentTable& extents = coffer.table.extents;
      if (extents.owner(piece_.end) == coffer.id && !extents.is_whole(piece_.end)) {
        in_the_way_ = piece_.end;
        return false;
      }
    }
    const std::uint64_t wanted = (range_.end - chunk.begin) / kExtentBytes;
    if (!PMFUSE_TRY(move_into_whole_extent(call, file, chunk, wanted))) return false;
    const Pointer first = FileTree(file.offset).page(call.fs.view(), chunk.begin / kPageBytes);
    const std::uint32_t extent = extent_of(first.offset());
    piece_ = {extent == piece_.end ? piece_.begin : extent, extent + 1};
    has_made_way_ = false;
    return true;
  }

  bool is_piece_too_short() const {
    const std::uint64_t chunks = piece_.end - piece_.begin;
    return chunks != 0 && chunks * wish_.pieces_wanted < (range_.end - range_.begin) / kExtentBytes;
  }

  static Result<> prepare_in_place(Call& call, CachedInode& file, FileRange part,
                                   const MappedFile& books, std::span<const Run> runs) {
    // What other mappings have past the size is theirs.
    RangeSet fresh;
    fresh.add(part);
    for (const FileRange taken : books.ranges.within(part)) fresh.remove(taken);
    for (const FileRange range : fresh.within(part)) {
      if (range.end > file.attributes().size_bytes) zero_past_size(call, file, range);
    }
    for (const Run& run : runs) {
      if (!run.is_written()) PMFUSE_TRY(write_zeros(call, file, run));
    }
    return {};
  }

  Volume& volume_;
  const Ino ino_;
  const MappingWish wish_;
  const FileRange range_;
  bool has_extents_ = true;  // False once the pool has run out of free ones.
  bool has_feature_ = false;
  bool has_met_bad_page_ = false;
  bool may_make_way_ = true;  // False once a client has been found stopped.
  struct {
    std::uint32_t begin, end;
  } piece_{};  // The extents that the latest chunks have gone to, side by side.
  std::optional<std::uint32_t> in_the_way_;  // The one after those, which is to be emptied.
  bool has_made_way_ = false;                // That is tried once for each chunk.
};

}  // namespace

Outcome<> check_mapping(Volume& volume, Ino file, const MappingWish& wish) {
  if (wish.range.begin >= wish.range.end || wish.range.end > kFileBytesMax)
    return problem(EOPNOTSUPP, "the range lies past the largest size of a file");
  const FileRange range = round_out(wish.range, wish.granule_bytes);
  const auto look = [&](Call& call, CachedInode& locked) -> Result<Survey> {
    if (!call.fs.health.is_writable()) return refuse(EROFS);
    if (wish.is_writable && is_protected(locked.flags())) return refuse(EPERM);
    return survey(call, locked, range, wish.granule_bytes);
  };
  Survey found = PMFUSE_TRY(explained(with_locked_file<LockMode::kRead>(volume, file, look)));
  if (found.is_in_snapshot) return problem(EOPNOTSUPP, "the file belongs to a snapshot");
  if (found.has_lost_pages) return refuse_bad_pages();
  if (found.shared != 0) {
    // The other copy may have just been deleted. Asking for the space waits for such frees.
    PMFUSE_TRY(explained(volume.space(file)));
    found = PMFUSE_TRY(explained(with_locked_file<LockMode::kRead>(volume, file, look)));
  }
  if (found.shared != 0 && !wish.is_writable && wish.may_use_page_cache)
    return problem(EOPNOTSUPP, "the file shares pages, and reading them is not worth a copy");
  return check_fits(volume, file, found);
}

Outcome<> begin_mapping(Volume& volume, Ino file, const MappingWish& wish,
                        absl::FunctionRef<bool()> gives_up) {
  const auto flag = [&](Call& call, CachedInode& locked) {
    return set_flag(call, locked, wish.is_writable);
  };
  PMFUSE_TRY(explained(with_locked_file<LockMode::kWrite>(volume, file, flag)));
  Preparation preparation(volume, file, wish);
  const Result<> prepared = preparation.run(gives_up);
  if (preparation.has_met_bad_page()) return refuse_bad_pages();
  return explained(prepared);
}

Result<std::vector<Range>> find_mapped_pieces(Volume& volume, Ino file, FileRange range,
                                              std::size_t most) {
  const auto find = [&](Call& call, CachedInode& locked) -> Result<std::vector<Range>> {
    std::vector<Range> pieces;
    bool is_ready = true;
    const auto add = [&](const Run& run) {
      is_ready = run.is_written();
      const bool follows =
          !pieces.empty() && pieces.back().offset + pieces.back().bytes == run.first.offset();
      if (!is_ready || (!follows && pieces.size() == most)) return false;
      if (!follows) pieces.push_back({run.first.offset(), 0});
      pieces.back().bytes += run.count * kPageBytes;
      return true;
    };
    FileTree(locked.offset)
        .scan(call.fs.view(), range.begin / kPageBytes, pages_for(range.end), add);
    if (!is_ready) return refuse(EINVAL);
    return pieces;
  };
  return with_locked_file<LockMode::kRead>(volume, file, find);
}

}  // namespace pmfuse
