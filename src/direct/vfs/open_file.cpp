// Reading, writing, seeking and listing an open file, with the checks that Linux makes first.

#include "direct/vfs/open_file.h"

#include <fcntl.h>
#include <sys/statvfs.h>

#include <limits>

#include "core/coordination.h"
#include "direct/vfs/permissions.h"

namespace pmfuse::client {
namespace {

// The kernel's O_LARGEFILE, which it sets on every file. A 64-bit libc defines that name as 0.
#ifdef __aarch64__
constexpr int kLargeFile = 0400000;
#else
constexpr int kLargeFile = 0100000;
#endif
constexpr int kChangeableFlags = O_APPEND | O_NONBLOCK | O_DIRECT | O_NOATIME;
constexpr int kKeptFlags =
    kChangeableFlags | O_ACCMODE | O_ASYNC | O_SYNC | O_NOFOLLOW | O_TMPFILE | O_PATH;
constexpr std::size_t kTransferBytesMax = 0x7ffff000;  // As in read(2).

Result<> check_range(off_t offset, std::size_t bytes) {
  if (offset < 0 || bytes > static_cast<std::size_t>(std::numeric_limits<off_t>::max() - offset))
    return refuse(EINVAL);
  return {};
}

Result<std::uint32_t> set_id_bits_to_clear(Engine& engine, Ino ino) {
  const Credentials& caller = Credentials::current();
  if (caller.can(CAP_FSETID)) return 0;
  const Result<Stat> file = engine.get_attributes(ino);
  if (!file) return refuse(file.error());
  return bits_lost_by_write(caller, *file);
}

// Called before the content changes, so that no crash leaves new content with the old privileges.
Result<> drop_set_id_bits(Engine& engine, Ino ino) {
  const std::uint32_t bits = PMFUSE_TRY(set_id_bits_to_clear(engine, ino));
  if (bits != 0) PMFUSE_TRY(engine.set_attributes(ino, {.clear_mode_bits = bits}));
  return {};
}

}  // namespace

OpenFile::OpenFile(InodeRef inode, mode_t type, int flags, KernelView* kernel, Ino directory)
    : inode_(std::move(inode)),
      kernel_(kernel),
      directory_(directory),
      type_(type),
      flags_((flags & kKeptFlags) | ((flags & O_PATH) != 0 ? 0 : kLargeFile)) {
  if (kernel_ != nullptr && is_writable()) kernel_->count_writers(1);
}

OpenFile::~OpenFile() {
  if (kernel_ != nullptr && is_writable()) kernel_->count_writers(-1);
}

Result<> OpenFile::claim(std::size_t bytes) const {
  if (kernel_ == nullptr) return {};
  // The kernel lets a mount go read-only if it knows of no writer.
  if (!has_own_open_ && (kernel_->mount_flags() & ST_RDONLY) != 0) return refuse(EROFS);
  if (!kernel_->claim(directory_, ino(), has_own_open_, bytes) ||
      !kernel_->claim_new_directory(ino(), directory_))
    return refuse(kCachedElsewhere);
  return {};
}

bool OpenFile::is_readable() const {
  const int use = flags() & (O_ACCMODE | O_PATH);
  return use == O_RDONLY || use == O_RDWR;
}

bool OpenFile::is_writable() const {
  const int use = flags() & (O_ACCMODE | O_PATH);
  return use == O_WRONLY || use == O_RDWR;
}

Result<> OpenFile::set_flags(int wanted) {
  if ((flags() & O_PATH) != 0) return refuse(EBADF);
  if (((wanted ^ flags()) & O_APPEND) != 0 &&
      (PMFUSE_TRY(stat()).flags & PmAttributes::kAppendOnly) != 0)
    return refuse(EPERM);
  if ((wanted & ~flags() & O_NOATIME) != 0 &&
      !acts_as_owner(Credentials::current(), PMFUSE_TRY(stat())))
    return refuse(EPERM);
  flags_.store((flags() & ~kChangeableFlags) | (wanted & kChangeableFlags),
               std::memory_order_relaxed);
  return {};
}

Result<Stat> OpenFile::stat() const { return engine().get_attributes(ino()); }

Result<std::size_t> OpenFile::read_at(std::span<std::byte> buffer, off_t offset) const {
  if (offset < 0) return refuse(EINVAL);
  if (!is_readable()) return refuse(EBADF);
  PMFUSE_TRY(check_range(offset, buffer.size()));
  if (S_ISDIR(type_)) return refuse(EISDIR);
  return engine().read(ino(), offset, buffer.first(std::min(buffer.size(), kTransferBytesMax)),
                       (flags() & O_NOATIME) != 0);
}

Result<std::size_t> OpenFile::read(std::span<std::byte> buffer) {
  Result<std::size_t> bytes = read_at(buffer, offset_);
  if (bytes) offset_ += static_cast<off_t>(*bytes);
  return bytes;
}

Result<Appended> OpenFile::put(std::span<const std::byte> data, off_t offset) const {
  if (offset < 0) return refuse(EINVAL);
  if (!is_writable()) return refuse(EBADF);
  PMFUSE_TRY(check_range(offset, data.size()));
  Appended written{static_cast<std::uint64_t>(offset), 0};
  if (data.empty()) return written;
  data = data.first(std::min(data.size(), kTransferBytesMax));

  PMFUSE_TRY(claim(data.size()));
  PMFUSE_TRY(drop_set_id_bits(engine(), ino()));
  if ((flags() & O_APPEND) != 0) {
    written = PMFUSE_TRY(engine().append(ino(), data));
  } else {
    written.bytes = PMFUSE_TRY(engine().write(ino(), offset, data));
  }
  if ((flags() & O_DSYNC) != 0) PMFUSE_TRY(engine().fsync(ino()));  // O_SYNC includes that bit.
  return written;
}

Result<std::size_t> OpenFile::write_at(std::span<const std::byte> data, off_t offset) const {
  return PMFUSE_TRY(put(data, offset)).bytes;
}

Result<std::size_t> OpenFile::write(std::span<const std::byte> data) {
  const Appended written = PMFUSE_TRY(put(data, offset_));
  offset_ = static_cast<off_t>(written.offset + written.bytes);
  return written.bytes;
}

Result<std::size_t> OpenFile::copy_from(const OpenFile& source, off_t source_offset, off_t offset,
                                        std::size_t bytes) const {
  const std::uint64_t size = PMFUSE_TRY(source.stat()).size_bytes;
  bytes = std::min({bytes, kTransferBytesMax, size - std::min<std::uint64_t>(size, source_offset)});
  if (bytes == 0) return 0;
  PMFUSE_TRY(claim(bytes));
  PMFUSE_TRY(drop_set_id_bits(engine(), ino()));
  bytes = PMFUSE_TRY(engine().copy_range(source.ino(), source_offset, ino(), offset, bytes));
  if ((flags() & O_DSYNC) != 0) PMFUSE_TRY(engine().fsync(ino()));
  return bytes;
}

Result<off_t> OpenFile::seek(off_t offset, int whence) {
  if ((flags() & O_PATH) != 0) return refuse(EBADF);
  off_t base = 0;
  if (whence == SEEK_CUR) {
    base = offset_;
  } else if (whence == SEEK_END) {
    base = static_cast<off_t>(PMFUSE_TRY(stat()).size_bytes);
  } else if ((whence == SEEK_DATA || whence == SEEK_HOLE) && S_ISREG(type_)) {
    if (offset < 0) return refuse(ENXIO);
    offset = static_cast<off_t>(PMFUSE_TRY(engine().seek(ino(), offset, whence)));
  } else if (whence != SEEK_SET) {
    return refuse(EINVAL);
  }
  if (__builtin_add_overflow(base, offset, &offset) || offset < 0) return refuse(EINVAL);
  return offset_ = offset;
}

Result<> OpenFile::list(absl::FunctionRef<bool(const DirectoryEntry&)> emit) {
  if ((flags() & O_PATH) != 0) return refuse(EBADF);
  if (!S_ISDIR(type_)) return refuse(ENOTDIR);
  const auto emit_and_advance = [&](const DirectoryEntry& entry) {
    if (!emit(entry)) return false;
    offset_ = static_cast<off_t>(entry.next_position);
    return true;
  };
  return engine().read_directory(ino(), offset_, emit_and_advance, (flags() & O_NOATIME) != 0);
}

Result<> OpenFile::truncate(off_t size) const {
  if (size < 0) return refuse(EINVAL);
  if (!is_writable()) return refuse((flags() & O_PATH) != 0 ? EBADF : EINVAL);
  // A lease never lets a file shrink.
  if (kernel_ != nullptr && kernel_->holds(ino())) return refuse(kCachedElsewhere);
  PMFUSE_TRY(claim());
  const std::uint32_t bits = PMFUSE_TRY(set_id_bits_to_clear(engine(), ino()));
  PMFUSE_TRY(engine().set_attributes(ino(), {.size_bytes = size, .clear_mode_bits = bits}));
  return {};
}

Result<> OpenFile::allocate(int mode, off_t offset, off_t bytes) const {
  if ((flags() & O_PATH) != 0) return refuse(EBADF);
  if (offset < 0 || bytes <= 0) return refuse(EINVAL);
  if (!is_writable()) return refuse(EBADF);
  PMFUSE_TRY(claim());
  PMFUSE_TRY(drop_set_id_bits(engine(), ino()));
  PMFUSE_TRY(engine().allocate(ino(), mode, offset, bytes));
  return (flags() & O_DSYNC) != 0 ? sync() : Result<>();
}

Result<> OpenFile::sync() const {
  if ((flags() & O_PATH) != 0) return refuse(EBADF);
  if (kernel_ != nullptr && kernel_->may_have_dirty_pages(ino())) return refuse(kCachedElsewhere);
  return engine().fsync(ino());
}

}  // namespace pmfuse::client
