// Reading content. A reader holds the inode's lock shared, so no page that it sees can be freed.
// As on ext4, it may overlap an overwrite, and see part of it.
#include <unistd.h>

#include "engine/coffers.h"
#include "engine/engine.h"
#include "structures/content.h"

namespace pmfuse {
namespace {

// What a hole is lent from. Never written, so it costs no memory.
std::array<std::byte, 256 << 10> zeros;

// Where a read ends: at its own end or the file's.
std::uint64_t end_of_read(const Node& node, std::uint64_t offset, std::uint64_t bytes) {
  const std::uint64_t size = node.attributes().size_bytes;
  return offset >= size ? offset : offset + std::min(bytes, size - offset);
}

std::size_t copy_out(const Coffer& coffer, const Node& node, std::uint64_t offset,
                     std::span<std::byte> buffer) {
  std::size_t done = 0;
  for_each_piece(coffer.view(), node.offset, node.attributes(), offset,
                 end_of_read(node, offset, buffer.size()), [&](Range piece) {
                   if (piece.offset == 0) {
                     std::memset(buffer.data() + done, 0, piece.bytes);
                   } else {
                     // Once so as not to touch a known bad block, and once to learn of a new one.
                     coffer.pool.check_readable(piece.offset, piece.bytes);
                     coffer.pool.medium().read(buffer.data() + done, piece.offset, piece.bytes);
                     coffer.pool.check_readable(piece.offset, piece.bytes);
                   }
                   done += piece.bytes;
                 });
  return done;
}

}  // namespace

Result<std::size_t> Engine::read(Ino ino, std::uint64_t offset, std::span<std::byte> buffer,
                                 bool keep_times) {
  return coffers_->run(ino, Operation::kRead, [&](Coffer& coffer) -> Result<std::size_t> {
    const Pin file = PMFUSE_TRY(coffer.pin_file(ino));
    return coffer.access(*file, keep_times || buffer.empty(), [&]() -> Result<std::size_t> {
      PMFUSE_TRY(coffer.check_uncached(*file));
      return copy_out(coffer, *file, offset, buffer);
    });
  });
}

Result<> Engine::read_in_place(Ino ino, std::uint64_t offset, std::size_t bytes,
                               absl::FunctionRef<void(std::span<const iovec>)> use,
                               bool keep_times) {
  return coffers_->run(ino, Operation::kRead, [&](Coffer& coffer) -> Result<> {
    const Pin file = PMFUSE_TRY(coffer.pin_file(ino));
    return coffer.access(*file, keep_times, [&]() -> Result<> {
      PMFUSE_TRY(coffer.check_uncached(*file));
      absl::InlinedVector<iovec, 8> pieces;
      for_each_piece(
          coffer.view(), file->offset, file->attributes(), offset,
          end_of_read(*file, offset, bytes), [&](Range piece) {
            if (piece.offset != 0) {
              coffer.pool.check_readable(piece.offset, piece.bytes);
              // iovec has no const form.
              pieces.push_back({const_cast<std::byte*>(coffer.pool.medium().bytes_at(piece.offset)),
                                piece.bytes});
              return;
            }
            for (std::uint64_t done = 0; done < piece.bytes; done += zeros.size()) {
              pieces.push_back(
                  {zeros.data(), std::min<std::uint64_t>(zeros.size(), piece.bytes - done)});
            }
          });
      use(pieces);
      return {};
    });
  });
}

Result<std::string> Engine::read_link(Ino ino) {
  return coffers_->run(ino, Operation::kReadLink, [&](Coffer& coffer) -> Result<std::string> {
    const Pin link = PMFUSE_TRY(coffer.pin(ino));
    if (link->type != S_IFLNK) return refuse(EINVAL);
    return coffer.access(*link, false, [&]() -> Result<std::string> {
      std::string target(link->attributes().size_bytes, '\0');
      copy_out(coffer, *link, 0, std::as_writable_bytes(std::span(target)));
      return target;
    });
  });
}

Result<std::uint64_t> Engine::seek(Ino ino, std::uint64_t offset, int whence) {
  if (whence != SEEK_DATA && whence != SEEK_HOLE) return refuse(EINVAL);
  return coffers_->run(ino, Operation::kSeek, [&](Coffer& coffer) -> Result<std::uint64_t> {
    const Pin file = PMFUSE_TRY(coffer.pin_file(ino));
    const std::shared_lock lock(*file);
    PMFUSE_TRY(coffer.check_uncached(*file));
    const std::uint64_t size = file->attributes().size_bytes;
    if (offset >= size) return refuse(ENXIO);
    // Inline data counts as the first page. The tree is empty, so the scan finds the rest a hole.
    if ((file->attributes().flags & PmAttributes::kInlineData) != 0 && offset < kPageBytes) {
      return whence == SEEK_DATA ? offset : std::min(size, kPageBytes);
    }

    std::uint64_t found = size;  // The end of the file counts as a hole.
    FileTree(file->offset)
        .scan(coffer.view(), offset / kPageBytes, pages_for(size), [&](const Run& run) {
          if (run.is_written() != (whence == SEEK_DATA)) return true;
          found = std::max(offset, run.begin_byte());
          return false;
        });
    if (found == size && whence == SEEK_DATA) return refuse(ENXIO);
    return found;
  });
}

}  // namespace pmfuse
