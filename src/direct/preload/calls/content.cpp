// Wrappers that read, write and sync files.

#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstring>
#include <span>

#include "direct/preload/calls/calls.h"
#include "direct/preload/route.h"
#include "direct/shared/membership.h"

namespace pmfuse::preload {

constinit std::atomic<bool> has_writable_file_mapping{false};

namespace {

constexpr std::size_t kTransferBytesMax = 0x7ffff000;  // As in Linux.
constexpr std::optional<off_t> kAtOffset;

// Faults the buffers in before the call takes any lock. A buffer may be a mapping of a file on the
// mount. If the call locked an inode and then faulted, the daemon might need that same lock to
// supply the page, and each would wait for the other.
void touch_pages(std::span<const iovec> pieces) {
  for (const iovec& piece : pieces) {
    const auto* const bytes = static_cast<const volatile char*>(piece.iov_base);
    const std::size_t end = std::min(piece.iov_len, kTransferBytesMax);
    for (std::size_t at = 0; at < end; at += kPageBytes) std::ignore = char{bytes[at]};
    if (end != 0) std::ignore = char{bytes[end - 1]};
  }
}

// Returns nothing if a buffer is invalid, so that the kernel gets the call and chooses the error.
std::optional<std::size_t> total_bytes(std::span<const iovec> pieces) {
  std::size_t total = 0;
  for (const iovec& piece : pieces) {
    const bool is_null = reinterpret_cast<std::uintptr_t>(piece.iov_base) < kPageBytes;
    if (piece.iov_len > SSIZE_MAX || (is_null && piece.iov_len != 0)) return {};
    total = std::min(total + piece.iov_len, kTransferBytesMax);
  }
  return total;
}

Result<std::size_t> read_pieces(OpenFile& file, std::span<const iovec> pieces, std::size_t total,
                                std::optional<off_t> offset) {
  std::size_t done = 0;
  for (const iovec& piece : pieces) {
    const std::span buffer(static_cast<std::byte*>(piece.iov_base),
                           std::min(piece.iov_len, total - done));
    const Result<std::size_t> read =
        offset ? file.read_at(buffer, *offset + done) : file.read(buffer);
    if (!read) return done != 0 ? done : read;
    done += *read;
    if (*read < piece.iov_len) break;
  }
  return done;
}

// Several pieces are gathered first, so that no other writer comes between them.
Result<std::size_t> write_pieces(OpenFile& file, std::span<const iovec> pieces, std::size_t total,
                                 std::optional<off_t> offset) {
  const auto* data = static_cast<const std::byte*>(pieces[0].iov_base);
  std::unique_ptr<std::byte[]> gathered;
  if (pieces.size() > 1) {
    gathered = std::make_unique_for_overwrite<std::byte[]>(total);
    std::size_t done = 0;
    for (const iovec& piece : pieces) {
      const std::size_t bytes = std::min(piece.iov_len, total - done);
      std::copy_n(static_cast<const std::byte*>(piece.iov_base), bytes, &gathered[done]);
      done += bytes;
    }
    data = gathered.get();
  }
  return offset ? file.write_at({data, total}, *offset) : file.write({data, total});
}

// The kernel keeps a shadow's offset. A call takes its range by moving the offset first, which is
// one step even if another thread uses a stream on the descriptor.
DirectResult transfer_at_kernels_offset(int fd, OpenFile& file, CallKind kind,
                                        std::span<const iovec> pieces, std::size_t total) {
  if (!shadow_slots[fd].is_private) return refuse(kNotServed);
  if (kind == CallKind::kWrite && (file.flags() & O_APPEND) != 0) {
    const std::size_t written = PMFUSE_TRY(write_pieces(file, pieces, total, kAtOffset));
    if (written != 0) ::lseek(fd, file.offset(), SEEK_SET);
    return static_cast<long>(written);
  }
  const auto bytes = static_cast<off_t>(total);
  const off_t end = ::lseek(fd, bytes, SEEK_CUR);
  if (end < 0) return refuse(kNotServed);
  Result<std::size_t> done = kind == CallKind::kRead
                                 ? read_pieces(file, pieces, total, end - bytes)
                                 : write_pieces(file, pieces, total, end - bytes);
  // The lease has just ended. A stream may already have taken the range after this one.
  if (done == refuse(kUseTheMount) && kind == CallKind::kWrite) {
    const ssize_t written =
        ::pwritev(fd, pieces.data(), static_cast<int>(pieces.size()), end - bytes);
    done = written >= 0 ? Result<std::size_t>(written) : refuse(errno);
  }
  // What was not used is given back, unless another write has come after it.
  if (done != total && (kind == CallKind::kRead || ::lseek(fd, 0, SEEK_CUR) == end))
    ::lseek(fd, static_cast<off_t>(done.value_or(0)) - bytes, SEEK_CUR);
  return done;
}

DirectResult transfer_by_shadow(int fd, OpenFile& file, CallKind kind,
                                std::span<const iovec> pieces, std::size_t total,
                                std::optional<off_t> offset) {
  if (kind == CallKind::kWrite) {
    if (!file.is_writable()) return refuse(kNotServed);
    PMFUSE_TRY(file.claim(total));
    shadow_slots[fd].may_be_leased.store(true, std::memory_order_relaxed);
  }
  if (!offset) return transfer_at_kernels_offset(fd, file, kind, pieces, total);
  return kind == CallKind::kRead ? read_pieces(file, pieces, total, offset)
                                 : write_pieces(file, pieces, total, offset);
}

Answer transfer(int fd, CallKind kind, const iovec* vector, int length, std::optional<off_t> offset,
                int flags = 0) {
  const bool is_plain = flags == 0 && vector != nullptr && length > 0 && length <= IOV_MAX;
  const bool is_shadowed = !is_served(fd);
  if (is_shadowed) {
    if (flags != 0) share_description(fd);
    // Each 16 KiB that the kernel has to fetch costs about as much as a call.
    const std::size_t weight = kind == CallKind::kWrite ? kWriteWeight : 1;
    if (!is_plain || !warm_file(fd, weight + std::min<std::size_t>(vector->iov_len >> 14, 256)))
      return {};
  }
  if (__libc_single_threaded == 0) ::pthread_testcancel();
  const std::span pieces(vector, is_plain ? length : 0);
  const std::optional<std::size_t> total = is_plain ? total_bytes(pieces) : std::nullopt;
  if (total && (kind == CallKind::kWrite || has_writable_file_mapping)) touch_pages(pieces);

  const auto call = [&](Vfs&, OpenFile& file) -> DirectResult {
    if (!total) return refuse(kNotServed);
    if (is_shadowed) return transfer_by_shadow(fd, file, kind, pieces, *total, offset);
    return kind == CallKind::kRead ? read_pieces(file, pieces, *total, offset)
                                   : write_pieces(file, pieces, *total, offset);
  };
  return (is_shadowed ? on_shadow : on_direct_file)(
      fd, kind, offset ? LockMode::kShared : LockMode::kExclusive, call);
}

Answer transfer_one(int fd, CallKind kind, const void* buffer, std::size_t bytes,
                    std::optional<off_t> offset) {
  const iovec piece{const_cast<void*>(buffer), bytes};
  return transfer(fd, kind, &piece, 1, offset);
}

// For preadv2 and pwritev2.
std::optional<off_t> unless_minus_one(off_t offset) { return offset == -1 ? kAtOffset : offset; }

Answer direct_sync(int fd) {
  return (has_shadow(fd) ? on_shadow : on_file)(
      fd, CallKind::kSync, LockMode::kShared,
      [](Vfs&, OpenFile& file) -> DirectResult { return file.sync(); });
}

Answer direct_allocate(int fd, int mode, off_t offset, off_t bytes) {
  return on_file(
      fd, CallKind::kWrite, LockMode::kShared,
      [&](Vfs&, OpenFile& file) -> DirectResult { return file.allocate(mode, offset, bytes); });
}

// A direct file has no page cache, so valid advice does nothing. Invalid advice goes to the kernel,
// which chooses the error.
Answer ignore_advice(int fd, bool is_sound) {
  return on_file(
      fd, CallKind::kOther, LockMode::kShared, [&](Vfs&, OpenFile& file) -> DirectResult {
        return is_sound && (file.flags() & O_PATH) == 0 ? DirectResult(0) : refuse(kNotServed);
      });
}

// For the functions that return the error and leave errno alone.
Answer as_error_number(absl::FunctionRef<Answer()> call) {
  const int saved_errno = errno;
  const Answer answer = call();
  return answer == -1 ? std::exchange(errno, saved_errno) : answer;
}

}  // namespace

PMFUSE_SERVE(ssize_t, read, (int fd, void* buffer, size_t bytes), (fd, buffer, bytes),
             transfer_one(fd, CallKind::kRead, buffer, bytes, kAtOffset))
PMFUSE_SERVE(ssize_t, write, (int fd, const void* data, size_t bytes), (fd, data, bytes),
             transfer_one(fd, CallKind::kWrite, data, bytes, kAtOffset))
PMFUSE_SERVE(ssize_t, pread, (int fd, void* buffer, size_t bytes, off_t offset),
             (fd, buffer, bytes, offset), transfer_one(fd, CallKind::kRead, buffer, bytes, offset))
PMFUSE_SERVE(ssize_t, pwrite, (int fd, const void* data, size_t bytes, off_t offset),
             (fd, data, bytes, offset), transfer_one(fd, CallKind::kWrite, data, bytes, offset))
PMFUSE_SERVE(ssize_t, readv, (int fd, const iovec* vector, int length), (fd, vector, length),
             transfer(fd, CallKind::kRead, vector, length, kAtOffset))
PMFUSE_SERVE(ssize_t, writev, (int fd, const iovec* vector, int length), (fd, vector, length),
             transfer(fd, CallKind::kWrite, vector, length, kAtOffset))
PMFUSE_SERVE(ssize_t, preadv, (int fd, const iovec* vector, int length, off_t offset),
             (fd, vector, length, offset), transfer(fd, CallKind::kRead, vector, length, offset))
PMFUSE_SERVE(ssize_t, pwritev, (int fd, const iovec* vector, int length, off_t offset),
             (fd, vector, length, offset), transfer(fd, CallKind::kWrite, vector, length, offset))
PMFUSE_SERVE(ssize_t, preadv2, (int fd, const iovec* vector, int length, off_t offset, int flags),
             (fd, vector, length, offset, flags),
             transfer(fd, CallKind::kRead, vector, length, unless_minus_one(offset), flags))
PMFUSE_SERVE(ssize_t, pwritev2, (int fd, const iovec* vector, int length, off_t offset, int flags),
             (fd, vector, length, offset, flags),
             transfer(fd, CallKind::kWrite, vector, length, unless_minus_one(offset), flags))
PMFUSE_ALIAS(__read, read);
PMFUSE_ALIAS(__write, write);
PMFUSE_ALIAS(pread64, pread);
PMFUSE_ALIAS(pwrite64, pwrite);
PMFUSE_ALIAS(preadv64, preadv);
PMFUSE_ALIAS(pwritev64, pwritev);
PMFUSE_ALIAS(preadv64v2, preadv2);
PMFUSE_ALIAS(pwritev64v2, pwritev2);

// The fortified forms, where libc stops a program whose buffer is too small.
PMFUSE_SERVE(ssize_t, __read_chk, (int fd, void* buffer, size_t bytes, size_t room),
             (fd, buffer, bytes, room), bytes <= room ? wrapper_read(fd, buffer, bytes) : Answer())
PMFUSE_SERVE(ssize_t, __pread_chk, (int fd, void* buffer, size_t bytes, off_t offset, size_t room),
             (fd, buffer, bytes, offset, room),
             bytes <= room ? wrapper_pread(fd, buffer, bytes, offset) : Answer())
PMFUSE_ALIAS(__pread64_chk, __pread_chk);

PMFUSE_SERVE(off_t, lseek, (int fd, off_t offset, int whence), (fd, offset, whence),
             on_file(fd, CallKind::kOther, LockMode::kExclusive,
                     [&](Vfs&, OpenFile& file) -> DirectResult {
                       return file.seek(offset, whence);
                     }))
PMFUSE_ALIAS(lseek64, lseek);

PMFUSE_SERVE(int, ftruncate, (int fd, off_t size), (fd, size),
             on_file(fd, CallKind::kWrite, LockMode::kShared,
                     [&](Vfs&, OpenFile& file) -> DirectResult { return file.truncate(size); }))
PMFUSE_SERVE(int, truncate, (const char* path, off_t size), (path, size),
             on_path(AT_FDCWD, path, CallKind::kWrite,
                     [&](Vfs& vfs, At at) -> DirectResult { return vfs.truncate(at, size); }))
PMFUSE_SERVE(int, fallocate, (int fd, int mode, off_t offset, off_t bytes),
             (fd, mode, offset, bytes), direct_allocate(fd, mode, offset, bytes))
PMFUSE_SERVE(int, posix_fallocate, (int fd, off_t offset, off_t bytes), (fd, offset, bytes),
             as_error_number([&] { return direct_allocate(fd, 0, offset, bytes); }))
PMFUSE_ALIAS(ftruncate64, ftruncate);
PMFUSE_ALIAS(truncate64, truncate);
PMFUSE_ALIAS(fallocate64, fallocate);
PMFUSE_ALIAS(posix_fallocate64, posix_fallocate);

PMFUSE_SERVE(int, fsync, (int fd), (fd), direct_sync(fd))
PMFUSE_SERVE(int, fdatasync, (int fd), (fd), direct_sync(fd))

PMFUSE_SERVE(int, posix_fadvise, (int fd, off_t offset, off_t bytes, int advice),
             (fd, offset, bytes, advice), as_error_number([&] {
               return ignore_advice(fd, bytes >= 0 && advice >= 0 && advice <= POSIX_FADV_NOREUSE);
             }))
PMFUSE_ALIAS(posix_fadvise64, posix_fadvise);
PMFUSE_SERVE(int, sync_file_range, (int fd, off_t offset, off_t bytes, unsigned flags),
             (fd, offset, bytes, flags), ignore_advice(fd, offset >= 0 && bytes >= 0 && flags < 8))
PMFUSE_SERVE(ssize_t, readahead, (int fd, off_t offset, size_t bytes), (fd, offset, bytes),
             on_file(fd, CallKind::kOther, LockMode::kShared,
                     [](Vfs&, OpenFile& file) -> DirectResult {
                       const bool is_readable = (file.flags() & (O_WRONLY | O_PATH)) == 0;
                       return is_readable && file.type() == S_IFREG ? DirectResult(0)
                                                                    : refuse(kNotServed);
                     }))

}  // namespace pmfuse::preload
