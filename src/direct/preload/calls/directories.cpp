// Directory streams. libc's streams read their descriptor without passing a wrapper, so a direct
// directory gets a DirectoryStream instead. That stream knows only the descriptor's number, and so
// keeps working after a conversion.

#include <dirent.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <mutex>

#include "direct/preload/calls/calls.h"
#include "direct/preload/route.h"

namespace pmfuse::preload {
namespace {

static_assert(sizeof(dirent) == sizeof(dirent64));

DirectResult list_entries(OpenFile& file, std::byte* buffer, std::size_t room) {
  if (buffer == nullptr) return refuse(EFAULT);
  std::size_t used = 0;
  bool is_full = false;
  const Result<> listed = file.list([&](const DirectoryEntry& entry) {
    constexpr std::size_t kNameAt = offsetof(dirent64, d_name);
    const std::size_t bytes = (kNameAt + entry.name.size() + 8) / 8 * 8;
    is_full = bytes > room - used;
    if (is_full) return false;
    const dirent64 head{.d_ino = entry.ino,
                        .d_off = static_cast<off_t>(entry.next_position),
                        .d_reclen = static_cast<unsigned short>(bytes),
                        .d_type = static_cast<unsigned char>(IFTODT(entry.type))};
    std::memset(buffer + used + bytes - 8, 0, 8);
    std::memcpy(buffer + used, &head, kNameAt);
    std::memcpy(buffer + used + kNameAt, entry.name.data(), entry.name.size());
    used += bytes;
    return true;
  });
  if (used != 0) return static_cast<long>(used);
  return is_full ? refuse(EINVAL) : listed;
}

}  // namespace

PMFUSE_SERVE(ssize_t, getdents64, (int fd, void* buffer, size_t room), (fd, buffer, room),
             on_file(fd, CallKind::kList, LockMode::kExclusive, [&](Vfs&, OpenFile& file) {
               return list_entries(file, static_cast<std::byte*>(buffer), room);
             }))

namespace {

class DirectoryStream {
 public:
  // Null if the stream is libc's.
  static DirectoryStream* of(DIR* stream) {
    int first = 0;
    if (stream != nullptr) std::memcpy(&first, stream, sizeof first);
    return first == kMark ? reinterpret_cast<DirectoryStream*>(stream) : nullptr;
  }

  static DIR* make(int fd) {
    void* const memory = std::malloc(sizeof(DirectoryStream));
    return memory != nullptr ? reinterpret_cast<DIR*>(new (memory) DirectoryStream(fd)) : nullptr;
  }

  int close() {
    const int fd = fd_;
    std::free(this);
    return ::close(fd);
  }

  int fd() const { return fd_; }
  long position() const { return position_; }

  // With `copy`, the entry is put there before another thread can read on.
  dirent* read(dirent* copy = nullptr) {
    const std::scoped_lock lock(lock_);
    if (next_ == end_) {
      const int saved_errno = errno;
      const ssize_t bytes = wrapper_getdents64(fd_, entries_.data(), entries_.size());
      if (bytes < 0 && errno == ENOENT) errno = saved_errno;  // A removed directory reads as empty.
      if (bytes <= 0) return nullptr;
      next_ = 0;
      end_ = bytes;
    }
    auto* const entry = reinterpret_cast<dirent*>(&entries_[next_]);
    next_ += entry->d_reclen;
    position_ = entry->d_off;
    if (copy == nullptr) return entry;
    std::memcpy(copy, entry, offsetof(dirent, d_name) + std::strlen(entry->d_name) + 1);
    return copy;
  }

  void seek(long position) {
    const std::scoped_lock lock(lock_);
    ::lseek(fd_, position, SEEK_SET);
    position_ = position;
    next_ = end_ = 0;
  }

 private:
  // The first word of a DirectoryStream. libc's streams start with their descriptor, which is never
  // negative.
  static constexpr int kMark = -0x706d66;

  explicit DirectoryStream(int fd) : fd_(fd) {}

  [[maybe_unused]] const int mark_ = kMark;
  const int fd_;
  Lock lock_;
  long position_ = 0;
  std::size_t next_ = 0;
  std::size_t end_ = 0;
  alignas(dirent) std::array<std::byte, 32768> entries_;
};

}  // namespace

PMFUSE_INTERPOSE(DIR*, opendir, (const char* path)) {
  const Answer fd = direct_open(AT_FDCWD, path, O_RDONLY | O_NONBLOCK | O_DIRECTORY | O_CLOEXEC, 0);
  if (!fd) return PMFUSE_NEXT(opendir)(path);
  if (*fd < 0) return nullptr;
  DIR* const stream = DirectoryStream::make(static_cast<int>(*fd));
  if (stream == nullptr) ::close(static_cast<int>(*fd));
  return stream;
}

PMFUSE_INTERPOSE(DIR*, fdopendir, (int fd)) {
  const Answer checked = on_file(fd, CallKind::kOther, LockMode::kShared, [](Vfs&, OpenFile& file) {
    if (file.type() != S_IFDIR) return DirectResult(refuse(ENOTDIR));
    return (file.flags() & O_PATH) != 0 ? refuse(kNotServed) : DirectResult(0);
  });
  if (!checked) return PMFUSE_NEXT(fdopendir)(fd);
  return *checked == 0 && ::fcntl(fd, F_SETFD, FD_CLOEXEC) == 0 ? DirectoryStream::make(fd)
                                                                : nullptr;
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define PMFUSE_SERVE_STREAM(type, name, parameters, arguments, call)   \
  PMFUSE_INTERPOSE(type, name, parameters) {                           \
    DirectoryStream* const ours = DirectoryStream::of(stream);         \
    return ours != nullptr ? ours->call : PMFUSE_NEXT(name) arguments; \
  }
// NOLINTEND(bugprone-macro-parentheses)
PMFUSE_SERVE_STREAM(dirent*, readdir, (DIR * stream), (stream), read())
PMFUSE_SERVE_STREAM(int, dirfd, (DIR * stream), (stream), fd())
PMFUSE_SERVE_STREAM(long, telldir, (DIR * stream), (stream), position())
PMFUSE_SERVE_STREAM(void, seekdir, (DIR * stream, long position), (stream, position),
                    seek(position))
PMFUSE_SERVE_STREAM(void, rewinddir, (DIR * stream), (stream), seek(0))
PMFUSE_ALIAS(readdir64, readdir);

PMFUSE_INTERPOSE(int, closedir, (DIR * stream)) {
  if (DirectoryStream* const ours = DirectoryStream::of(stream)) return ours->close();
  if (stream != nullptr) forget_number(wrapper_dirfd(stream));
  return PMFUSE_NEXT(closedir)(stream);
}

PMFUSE_INTERPOSE(int, readdir_r, (DIR * stream, dirent* entry, dirent** result)) {
  DirectoryStream* const ours = DirectoryStream::of(stream);
  if (ours == nullptr) return PMFUSE_NEXT(readdir_r)(stream, entry, result);
  const int saved_errno = std::exchange(errno, 0);
  *result = ours->read(entry);
  return std::exchange(errno, saved_errno);
}
PMFUSE_ALIAS(readdir64_r, readdir_r);

}  // namespace pmfuse::preload
