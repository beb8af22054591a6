// Reading content. A reader holds the inode's read lock, so no page that it sees can be freed.
// As on ext4, it may overlap an overwrite, and see part of it.
#include <unistd.h>

#include "core/fs/checksums.h"
#include "core/fs/engine.h"
#include "core/fs/inode_ops.h"

namespace pmfuse {
namespace {

// What a hole is lent from. Never written, so it costs no memory.
std::array<std::byte, 256 << 10> zeros;

// Where a read ends: at its own end or the file's.
FilePosition end_of_read(const CachedInode& inode, FilePosition offset, std::uint64_t bytes) {
  const std::uint64_t size = inode.attributes().size_bytes;
  return offset + (offset >= size ? 0 : std::min(bytes, size - offset));
}

// Runs `read` with the inode locked, and if it meets a bad checksum, again with nobody else there.
template <class Read>
std::invoke_result_t<Read> with_content(Call& call, CachedInode& inode, bool keep_times,
                                        const Read& read) {
  const auto attempt = [&]() -> std::invoke_result_t<Read> {
    if (inode.type == S_IFREG && !call.coordination.may_read_content(inode))
      return refuse(kCachedElsewhere);
    return read();
  };
  try {
    const ReadLock lock = lock_for_access(call, inode, keep_times);
    return attempt();
  } catch (const LostData& lost) {
    if (!lost.is_bad_checksum()) throw;
  }
  // The mismatch may have been an overwrite in progress.
  const WriteLock lock(call, inode);
  lock_out_overwrites(call.fs, inode);
  return attempt();
}

// Where the bytes lie, for a caller that copies them itself.
absl::InlinedVector<iovec, 8> pieces_of(const FileSystem& fs, const CachedInode& file,
                                        FilePosition offset, std::uint64_t bytes) {
  verify_content(fs, file, {offset, end_of_read(file, offset, bytes)});
  absl::InlinedVector<iovec, 8> pieces;
  const auto add = [&](Range piece) {
    if (piece.offset != 0) {
      // A bad page must be found here. The kernel, which copies from these addresses, would not say
      // which page it was, and may not survive poison.
      if (!fs.pool.medium().probe(piece.offset, piece.bytes))
        fs.pool.check_content(file.offset, piece.offset, piece.bytes);
      // iovec has no const form.
      pieces.push_back(
          {const_cast<std::byte*>(fs.pool.medium().bytes_at(piece.offset)), piece.bytes});
      return;
    }
    for (std::uint64_t done = 0; done < piece.bytes; done += zeros.size())
      pieces.push_back({zeros.data(), std::min<std::uint64_t>(zeros.size(), piece.bytes - done)});
  };
  for_each_piece(fs.view(), file.offset, file.attributes(), offset,
                 end_of_read(file, offset, bytes), add);
  return pieces;
}

std::size_t copy_out(const FileSystem& fs, const CachedInode& inode, FilePosition offset,
                     std::span<std::byte> buffer) {
  const std::uint64_t end = end_of_read(inode, offset, buffer.size());
  std::byte* to = buffer.data();
  const auto copy = [&](Range piece) {
    if (piece.offset == 0) {
      std::memset(to, 0, piece.bytes);
    } else {
      fs.pool.medium().read(to, piece.offset, piece.bytes);
      fs.pool.check_content(inode.offset, piece.offset, piece.bytes);
    }
    to += piece.bytes;
  };
  // Each part is copied while its check has left it in the CPU's cache.
  const std::uint64_t part_bytes = inode.attributes().is_checked() ? 32UL << 10 : kFileBytesMax;
  for (std::uint64_t begin = offset; begin < end;) {
    const FileRange part{begin, std::min(end, (begin / part_bytes + 1) * part_bytes)};
    verify_content(fs, inode, part);
    for_each_piece(fs.view(), inode.offset, inode.attributes(), part.begin, part.end, copy);
    begin = part.end;
  }
  return end - offset;
}

}  // namespace

Result<std::size_t> Engine::read(Ino ino, FilePosition offset, std::span<std::byte> buffer,
                                 bool keep_times) {
  Call call = PMFUSE_TRY(begin_call(ino, Operation::kRead));
  try {
    const Pin file = PMFUSE_TRY(call.pin_file(ino));
    return with_content(call, *file, keep_times || buffer.empty(), [&] {
      return Result<std::size_t>(copy_out(call.fs, *file, offset, buffer));
    });
  } catch (...) {
    return call.fail();
  }
}

Result<> Engine::read_in_place(Ino ino, FilePosition offset, std::size_t bytes,
                               absl::FunctionRef<void(std::span<const iovec>)> use,
                               bool keep_times) {
  Call call = PMFUSE_TRY(begin_call(ino, Operation::kRead));
  try {
    const Pin file = PMFUSE_TRY(call.pin_file(ino));
    return with_content(call, *file, keep_times, [&] {
      use(pieces_of(call.fs, *file, offset, bytes));
      return Result<>();
    });
  } catch (...) {
    return call.fail();
  }
}

Result<std::string> Engine::read_link(Ino ino) {
  Call call = PMFUSE_TRY(begin_call(ino, Operation::kReadLink));
  try {
    const Pin link = PMFUSE_TRY(call.pin(ino));
    if (link->type != S_IFLNK) return refuse(EINVAL);
    return with_content(call, *link, /*keep_times=*/false, [&] {
      std::string target(link->attributes().size_bytes, '\0');
      copy_out(call.fs, *link, 0, std::as_writable_bytes(std::span(target)));
      return Result<std::string>(std::move(target));
    });
  } catch (...) {
    return call.fail();
  }
}

Result<FilePosition> Engine::seek(Ino ino, FilePosition offset, int whence, bool reserved_is_data) {
  if (whence != SEEK_DATA && whence != SEEK_HOLE) return refuse(EINVAL);
  Call call = PMFUSE_TRY(begin_call(ino, Operation::kSeek));
  try {
    const Pin file = PMFUSE_TRY(call.pin_file(ino));
    const ReadLock lock(call, *file);
    if (!call.coordination.may_read_content(*file)) return refuse(kCachedElsewhere);
    const std::uint64_t size = file->attributes().size_bytes;
    if (offset >= size) return refuse(ENXIO);
    // Inline data counts as the first page. The tree is empty, so the scan finds the rest a hole.
    if ((file->attributes().flags & PmAttributes::kInlineData) != 0 && offset < kPageBytes) {
      return whence == SEEK_DATA ? offset : FilePosition(std::min(size, kPageBytes));
    }

    std::uint64_t found = size;  // The end of the file counts as a hole.
    FileTree(file->offset)
        .scan(call.fs.view(), offset / kPageBytes, pages_for(size), [&](const Run& run) {
          const bool is_data = reserved_is_data ? static_cast<bool>(run.first) : run.is_written();
          if (is_data != (whence == SEEK_DATA)) return true;
          found = std::max<std::uint64_t>(offset, run.begin_byte());
          return false;
        });
    if (found == size && whence == SEEK_DATA) return refuse(ENXIO);
    return found;
  } catch (...) {
    return call.fail();
  }
}

}  // namespace pmfuse
