// Flushing a mapped file, and tidying it after its last mapping.
#include <bitset>
#include <cstring>

#include "core/fs/checksums.h"
#include "core/fs/inode_ops.h"
#include "volume/coffer_table.h"
#include "volume/mapping/mapping.h"
#include "volume/mapping/whole_extents.h"

namespace pmfuse {
namespace {

using PageBits = std::bitset<kPagesPerExtent>;

MappedFile* books_of(const Call& call, const CachedInode& file) {
  return Coffer::of(call).table.mapped_files.find(file.offset);
}

// The first chunk that has a page in the range.
std::optional<FileRange> next_chunk(const Call& call, const CachedInode& file, FileRange range) {
  std::optional<FileRange> chunk;
  const auto look = [&](const Run& run) {
    if (run.first) chunk = round_out({run.begin_byte(), run.begin_byte() + 1}, kExtentBytes);
    return !chunk;
  };
  FileTree(file.offset)
      .scan(call.fs.view(), range.begin / kPageBytes, range.end / kPageBytes, look);
  return chunk;
}

bool is_zero(const Medium& medium, Offset page) {
  static constexpr std::array<std::byte, kPageBytes> kZeros{};
  bool is_equal = false;
  medium.access_guarded(page, kPageBytes, [&](Offset /*part*/, std::uint64_t /*bytes*/) {
    is_equal = std::memcmp(medium.bytes_at(page), kZeros.data(), kPageBytes) == 0;
  });
  return is_equal;
}

Result<> change_pages(Call& call, CachedInode& file, absl::FunctionRef<void(Transaction&)> change) {
  return with_transaction(call, [&](Transaction& transaction) -> Result<> {
    transaction.edit(file);
    change(transaction);
    transaction.publish();
    return {};
  });
}

Result<> free_pages(Call& call, CachedInode& file, FileRange chunk, const PageBits& pages) {
  const std::uint64_t index = chunk.begin / kPageBytes;
  for (std::size_t first = 0, end = 0; first < pages.size(); first = end + 1) {
    for (end = first; end < pages.size() && pages[end];) ++end;
    if (first == end) continue;
    PMFUSE_TRY(change_pages(call, file, [&](Transaction& transaction) {
      edit_pages(transaction, file).free_pages(index + first, index + end);
    }));
  }
  return {};
}

// Frees the spare pages that hold nothing, and leaves no written page past the size. It needs no
// space.
Result<> tidy_chunk(Call& call, CachedInode& file, FileRange chunk, const RangeSet& spare) {
  call.fs.ranges.revoke(file);  // An overwrite must not come between the look and the freeing.
  const std::uint64_t end_index = pages_for(file.attributes().size_bytes);
  PageBits is_spare;
  for (const FileRange part : spare.within(chunk)) {
    for (std::uint64_t at = part.begin; at < part.end; at += kPageBytes)
      is_spare.set(at % kExtentBytes / kPageBytes);
  }
  PageBits unused;
  PageBits in_whole_within_size;
  std::uint64_t needed_in_whole = 0;
  for (const Run& run : runs_in(call, file, chunk)) {
    for (std::uint64_t i = 0; run.first && i < run.count; ++i) {
      const std::uint64_t index = run.index + i;
      const std::size_t bit = index % kPagesPerExtent;
      unused[bit] = is_spare[bit] && (index >= end_index || !run.is_written() ||
                                      is_zero(call.fs.pool.medium(), run.first.in_run(i).offset()));
      in_whole_within_size[bit] = run.is_in_whole_extent() && index < end_index;
      needed_in_whole += run.is_in_whole_extent() && !unused[bit] ? 1 : 0;
    }
  }
  // An extent that stays is left complete, and the next mapping finds it ready.
  const bool keeps_extent = needed_in_whole > kSparseChunkPagesMax;
  PMFUSE_TRY(free_pages(call, file, chunk, keeps_extent ? unused & ~in_whole_within_size : unused));

  // What is left past the size is what fallocate has reserved.
  for (const Run& run : runs_in(
           call, file, {std::max<std::uint64_t>(chunk.begin, end_index * kPageBytes), chunk.end})) {
    if (!run.is_written()) continue;
    PMFUSE_TRY(change_pages(call, file, [&](Transaction& transaction) {
      FileTree(file.offset).map(transaction.draft(), run.as_written(false));
    }));
  }
  if (!keeps_extent) leave_sparse_extent(call, file, chunk.begin);
  return {};
}

// See add_leftover_sums(). Not only stores leave a page without a checksum: so does any write to a
// mapped file, wherever it goes.
bool add_sums_of_next_chunk(Call& call, CachedInode& file, std::uint64_t& position) {
  const FileRange rest{position, pages_for(file.attributes().size_bytes) * kPageBytes};
  if (!file.attributes().is_checked() || !call.fs.health.is_writable() || rest.begin >= rest.end)
    return false;
  const std::optional<FileRange> chunk = next_chunk(call, file, rest);
  if (!chunk) return false;
  add_missing_sums(call, file, *chunk);
  position = chunk->end;
  return true;
}

// Tidies what lies past the size, and clears the flag, all under one hold of the file's lock.
Result<> clear_flag(Call& call, CachedInode& file, const MappedFile& books) {
  if (!file.attributes().is_mapped()) return {};
  // New checksums must be in place before their pages move, and before the flag goes: after a crash
  // only the flag says that some are missing.
  if (file.attributes().is_checked()) PMFUSE_TRY(call.fs.persister.persist(file.last_record));
  FileRange rest{pages_for(file.attributes().size_bytes) * kPageBytes, kFileBytesMax};
  while (const std::optional<FileRange> chunk = next_chunk(call, file, rest)) {
    PMFUSE_TRY(tidy_chunk(call, file, *chunk, books.spare));
    rest.begin = chunk->end;
  }
  return change_pages(call, file, [&](Transaction& transaction) {
    // The last store may have come at any time. But a time that someone has set on purpose stays.
    const std::uint64_t time = file.attributes().modify_time;
    if (books.stamped_time != 0 && time >= books.stamped_time && time <= transaction.now())
      transaction.edit_modified(file);
    transaction.edit(file).attributes.feature_flags &= ~PmAttributes::kMapped;
  });
}

// Repeats `step` until it gives false. The file is unlocked in between, so that a large one holds
// nobody up for long.
Result<> in_steps(Volume& volume, Ino ino,
                  absl::FunctionRef<Result<bool>(Call&, CachedInode&)> step) {
  while (PMFUSE_TRY(with_locked_file<LockMode::kWrite>(volume, ino, step))) {
  }
  return {};
}

Result<> tidy_spare_pages(Volume& volume, Ino ino) {
  std::uint64_t done = 0;
  return in_steps(volume, ino, [&](Call& call, CachedInode& file) -> Result<bool> {
    const MappedFile* const books = books_of(call, file);
    if (books == nullptr) return false;
    const FileRange rest{done, pages_for(file.attributes().size_bytes) * kPageBytes};
    for (std::optional<FileRange> part = books->spare.first_within(rest); part;
         part = books->spare.first_within({part->end, rest.end})) {
      const std::optional<FileRange> chunk = next_chunk(call, file, *part);
      if (!chunk) continue;
      done = chunk->end;
      return tidy_chunk(call, file, *chunk, books->spare).map([] { return true; });
    }
    return false;
  });
}

Result<> tidy(Volume& volume, Ino ino) {
  PMFUSE_TRY(flush_mappings(volume, ino));
  PMFUSE_TRY(tidy_spare_pages(volume, ino));
  std::uint64_t summed = 0;
  std::uint64_t start_time = 0;
  bool may_have_been_written = false;
  const auto step = [&](Call& call, CachedInode& file) -> Result<bool> {
    MappedFile* const books = books_of(call, file);
    if (books == nullptr) return false;
    // If this is cut short and a new mapping comes first, that must erase the new checksums.
    books->writable = {};
    if (summed == 0) start_time = call.fs.now();
    if (add_sums_of_next_chunk(call, file, summed)) return true;
    may_have_been_written = summed != 0 && file.attributes().change_time >= start_time;
    PMFUSE_TRY(clear_flag(call, file, *books));
    Coffer::of(call).table.mapped_files.remove(file.offset);
    return false;
  };
  PMFUSE_TRY(in_steps(volume, ino, step));
  if (!may_have_been_written) return {};
  // A write between two of those steps still found the flag, and so left no checksums.
  summed = 0;
  std::ignore = in_steps(volume, ino, [&](Call& call, CachedInode& file) -> Result<bool> {
    return add_sums_of_next_chunk(call, file, summed);
  });
  return {};
}

bool has_leftover_flag(const Call& call, const CachedInode& file) {
  return file.attributes().is_mapped() && books_of(call, file) == nullptr;
}

}  // namespace

Result<std::vector<Range>> find_writable_pieces(Volume& volume, Ino file) {
  const auto find = [&](Call& call, CachedInode& locked) -> Result<std::vector<FileRange>> {
    const MappedFile* const books = books_of(call, locked);
    return books == nullptr ? std::vector<FileRange>() : books->writable.within(kWholeFile);
  };
  std::vector<Range> pieces;
  for (const FileRange range : PMFUSE_TRY(with_locked_file<LockMode::kRead>(volume, file, find))) {
    const std::vector<Range> more = PMFUSE_TRY(find_mapped_pieces(volume, file, range, SIZE_MAX));
    pieces.insert(pieces.end(), more.begin(), more.end());
  }
  return pieces;
}

Result<> flush_mappings(Volume& volume, Ino file) {
  CofferTable& table = volume.coffers();
  if (table.mapped_files.find(table.pool.offset_of(file)) == nullptr) return {};
  const auto flush = [&](Call& call, CachedInode& locked) -> Result<> {
    const MappedFile* const books = books_of(call, locked);
    if (books == nullptr) return {};
    Medium& medium = call.fs.pool.medium();
    const FileRange content{0, pages_for(locked.attributes().size_bytes) * kPageBytes};
    Range pending{};  // Neighbours go together, since each flush may be a system call.
    const auto add = [&](Range piece) {
      if (pending.bytes != 0 && pending.offset + pending.bytes != piece.offset)
        medium.flush_mapped(pending.offset, std::exchange(pending.bytes, 0));
      pending = {pending.bytes != 0 ? pending.offset : piece.offset, pending.bytes + piece.bytes};
    };
    for (const FileRange range : books->writable.within(content))
      for_each_piece(call.fs.view(), locked.offset, locked.attributes(), range.begin, range.end,
                     add);
    add({});
    if (!medium.fence(FenceSite::kMappedData)) return refuse(EIO);
    return {};
  };
  return with_locked_file<LockMode::kRead>(volume, file, flush);
}

Result<> flush_all_mappings(Volume& volume) {
  CofferTable& table = volume.coffers();
  Result<> flushed;
  for (const Offset inode : table.mapped_files.inodes()) {
    const Result<> one = flush_mappings(volume, table.pool.ino_of(inode));
    // A file may have been unmapped and deleted meanwhile.
    if (!one && table.mapped_files.find(inode) != nullptr) flushed = one;
  }
  return flushed;
}

Result<> end_mappings(Volume& volume, Ino file) {
  const Result<> tidied = tidy(volume, file);
  if (tidied) return {};
  if (tidied.error() == ENOTCONN || tidied.error() == ENOMEM) return refuse(EAGAIN);
  // The coffer is damaged, and the flag stays. The books must go, or no repair could start, and
  // with the coffer frozen no call is reading them.
  CofferTable& table = volume.coffers();
  const FreezeGuard freeze(table, *table.entry_of(volume.coffer_of(file)));
  table.mapped_files.remove(table.pool.offset_of(file));
  return tidied;
}

bool add_leftover_sums(Call& call, CachedInode& file, std::uint64_t& position) {
  return has_leftover_flag(call, file) && add_sums_of_next_chunk(call, file, position);
}

// Nothing says which pages were spare, so those within the size stay, and those past it go.
Result<> end_leftover_mapping(Call& call, CachedInode& file) {
  if (!has_leftover_flag(call, file)) return {};
  MappedFile books;
  const FileRange past_size{pages_for(file.attributes().size_bytes) * kPageBytes, kFileBytesMax};
  for (const Run& run : runs_in(call, file, past_size)) {
    if (run.is_written()) books.spare.add({run.begin_byte(), run.end_byte()});
  }
  return clear_flag(call, file, books);
}

}  // namespace pmfuse
