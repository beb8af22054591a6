// The C API's calls on open files.
#include <dirent.h>

#include <mutex>
#include <shared_mutex>

#include "direct/capi/boundary.h"
#include "direct/capi/fs_context.h"
#include "direct/capi/kernel_fallback.h"

namespace pmfuse::client {
namespace {

enum class UsesOffset { kNo, kYes };

// Locks the file's slot and runs `body` on the file. If the file is the kernel's, runs
// `system_call` through the mount instead.
template <class T, UsesOffset kUsesOffset, class Body, class SystemCall>
T with_file(pmfuse_fs* fs, int number, const Body& body, const SystemCall& system_call) {
  using Guard = std::conditional_t<kUsesOffset == UsesOffset::kYes, std::unique_lock<Lock>,
                                   std::shared_lock<Lock>>;
  return at_boundary<T>([&]() -> Result<long> {
    if (fs == nullptr) return refuse(EBADF);
    FsContext& context = *FsContext::of(fs);
    FileTable::Slot* const slot = PMFUSE_TRY(context.slot_of(number));
    const Guard guard(slot->lock);
    if (!slot->file) return refuse(EBADF);
    if (!slot->file.direct) return result_of_system_call(system_call(slot->file.mounted.get()));

    OpenFile& file = *slot->file.direct;
    const auto result = context.call([&] { return body(file); });
    if (!result) {
      if (result.error() != kUseTheMount) return refuse(result.error());
      return through_mount(*context.attachment(), file, kUsesOffset == UsesOffset::kYes,
                           [&](int fd) -> long { return system_call(fd); });
    } else if constexpr (std::is_void_v<typename decltype(result)::value_type>) {
      return 0;
    } else {
      return static_cast<long>(*result);
    }
  });
}

template <class Byte, class Void>
Result<std::span<Byte>> span_of(Void* bytes, std::size_t size) {
  if (bytes == nullptr && size != 0) return refuse(EFAULT);
  return std::span(static_cast<Byte*>(bytes), size);
}

void fill_entry(dirent& to, const DirectoryEntry& entry) {
  to.d_ino = entry.ino;
  to.d_off = static_cast<off_t>(entry.next_position);
  to.d_reclen = sizeof to;
  to.d_type = IFTODT(entry.type);
  to.d_name[entry.name.copy(to.d_name, sizeof to.d_name - 1)] = '\0';
}

// The directory's offset is put back to just after the last entry that there was room for.
long list_through_mount(int fd, dirent* entries, std::size_t count) {
  if (count == 0 || entries == nullptr) {
    errno = count == 0 ? EINVAL : EFAULT;
    return -1;
  }
  alignas(dirent64) std::array<char, 4096> buffer;
  const ssize_t bytes = getdents64(fd, buffer.data(), buffer.size());
  if (bytes <= 0) return bytes < 0 && errno != ENOENT ? -1 : 0;
  std::size_t filled = 0;
  for (ssize_t at = 0; at < bytes && filled < count; ++filled) {
    const auto& entry = *reinterpret_cast<const dirent64*>(&buffer[at]);
    fill_entry(entries[filled],
               {entry.d_name, entry.d_ino, static_cast<std::uint32_t>(DTTOIF(entry.d_type)),
                static_cast<std::uint64_t>(entry.d_off)});
    at += entry.d_reclen;
  }
  lseek(fd, entries[filled - 1].d_off, SEEK_SET);
  return static_cast<long>(filled);
}

}  // namespace
}  // namespace pmfuse::client

using namespace pmfuse;
using namespace pmfuse::client;

int pmfuse_close(pmfuse_fs* fs, int file) {
  return at_boundary<int>([&]() -> Result<> {
    if (fs == nullptr) return refuse(EBADF);
    FsContext& context = *FsContext::of(fs);
    if (context.is_disowned()) return refuse(ENOTCONN);
    FileTable::File closed = context.files().take(file);
    if (!closed) return refuse(EBADF);
    return context.close_file(std::move(closed));
  });
}

ssize_t pmfuse_read(pmfuse_fs* fs, int file, void* buffer, size_t size) {
  return with_file<ssize_t, UsesOffset::kYes>(
      fs, file,
      [&](OpenFile& open) -> Result<size_t> {
        return open.read(PMFUSE_TRY(span_of<std::byte>(buffer, size)));
      },
      [&](int fd) { return read(fd, buffer, size); });
}

ssize_t pmfuse_write(pmfuse_fs* fs, int file, const void* data, size_t size) {
  return with_file<ssize_t, UsesOffset::kYes>(
      fs, file,
      [&](OpenFile& open) -> Result<size_t> {
        return open.write(PMFUSE_TRY(span_of<const std::byte>(data, size)));
      },
      [&](int fd) { return write(fd, data, size); });
}

ssize_t pmfuse_pread(pmfuse_fs* fs, int file, void* buffer, size_t size, off_t offset) {
  return with_file<ssize_t, UsesOffset::kNo>(
      fs, file,
      [&](OpenFile& open) -> Result<size_t> {
        return open.read_at(PMFUSE_TRY(span_of<std::byte>(buffer, size)), offset);
      },
      [&](int fd) { return pread(fd, buffer, size, offset); });
}

ssize_t pmfuse_pwrite(pmfuse_fs* fs, int file, const void* data, size_t size, off_t offset) {
  return with_file<ssize_t, UsesOffset::kNo>(
      fs, file,
      [&](OpenFile& open) -> Result<size_t> {
        return open.write_at(PMFUSE_TRY(span_of<const std::byte>(data, size)), offset);
      },
      [&](int fd) { return pwrite(fd, data, size, offset); });
}

off_t pmfuse_lseek(pmfuse_fs* fs, int file, off_t offset, int whence) {
  return with_file<off_t, UsesOffset::kYes>(
      fs, file, [&](OpenFile& open) { return open.seek(offset, whence); },
      [&](int fd) { return lseek(fd, offset, whence); });
}

int pmfuse_fstat(pmfuse_fs* fs, int file, struct stat* status) {
  return with_file<int, UsesOffset::kNo>(
      fs, file,
      [&](OpenFile& open) -> Result<> {
        if (status == nullptr) return refuse(EFAULT);
        *status = FsContext::of(fs)->vfs().to_stat(PMFUSE_TRY(open.stat()));
        return {};
      },
      [&](int fd) { return fstat(fd, status); });
}

int pmfuse_ftruncate(pmfuse_fs* fs, int file, off_t size) {
  return with_file<int, UsesOffset::kNo>(
      fs, file, [&](OpenFile& open) { return open.truncate(size); },
      [&](int fd) { return ftruncate(fd, size); });
}

int pmfuse_fallocate(pmfuse_fs* fs, int file, int mode, off_t offset, off_t size) {
  return with_file<int, UsesOffset::kNo>(
      fs, file, [&](OpenFile& open) { return open.allocate(mode, offset, size); },
      [&](int fd) { return fallocate(fd, mode, offset, size); });
}

int pmfuse_fsync(pmfuse_fs* fs, int file) {
  return with_file<int, UsesOffset::kNo>(
      fs, file,
      [&](OpenFile& open) {
        return FsContext::of(fs)->flush_mappings(open.ino()).and_then([&] { return open.sync(); });
      },
      [&](int fd) { return fsync(fd); });
}

ssize_t pmfuse_readdir(pmfuse_fs* fs, int file, struct dirent* entries, size_t count) {
  const auto list = [&](OpenFile& open) -> Result<size_t> {
    if (count == 0) return refuse(EINVAL);
    if (entries == nullptr) return refuse(EFAULT);
    size_t filled = 0;
    const Result<> listed = open.list([&](const DirectoryEntry& entry) {
      if (filled == count) return false;
      fill_entry(entries[filled++], entry);
      return true;
    });
    // As readdir(3) has it, a removed directory is just empty.
    if (!listed && filled == 0 && listed.error() != ENOENT) return refuse(listed.error());
    return filled;
  };
  return with_file<ssize_t, UsesOffset::kYes>(
      fs, file, list, [&](int fd) { return list_through_mount(fd, entries, count); });
}
