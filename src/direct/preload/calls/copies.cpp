#include "direct/preload/calls/copies.h"

#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdlib>

#include "control/client_names.h"
#include "direct/preload/convert.h"
#include "direct/preload/direct_coffer.h"
#include "direct/preload/route.h"

namespace pmfuse::preload {
namespace {

constexpr std::size_t kBufferBytes = 64 << 10;
constexpr auto kBlockBytes = static_cast<off_t>(kPageBytes);

struct FilePair {
  enum Kind { kOther, kAcrossMounts, kAcrossCoffers, kInOneCoffer };
  Kind kind = kOther;
  struct stat source {};
  struct stat destination {};
};

// Empty unless the descriptor is direct.
Answer root_of_coffer(int fd) {
  if (!is_direct(slot_of(fd))) return {};
  return on_file(fd, CallKind::kOther, LockMode::kShared,
                 [](Vfs& vfs, OpenFile&) -> DirectResult { return static_cast<long>(vfs.root()); });
}

// Gives kOther unless the two descriptors are different regular files, `from` can be read, and `to`
// can be written without appending. Both must be direct, or one if they are on different mounts.
FilePair pair_of(int from, int to) {
  FilePair pair;
  if (!is_in_program() || (!is_direct(slot_of(from)) && !is_direct(slot_of(to)))) return pair;
  const bool is_fit = ::fstat(from, &pair.source) == 0 && ::fstat(to, &pair.destination) == 0 &&
                      S_ISREG(pair.source.st_mode) && S_ISREG(pair.destination.st_mode) &&
                      (::fcntl(from, F_GETFL) & (O_WRONLY | O_PATH)) == 0;
  if (!is_fit) return pair;
  const int flags = ::fcntl(to, F_GETFL);
  if ((flags & O_ACCMODE) == O_RDONLY || (flags & O_APPEND) != 0) return pair;
  if (pair.source.st_dev != pair.destination.st_dev) {
    pair.kind = FilePair::kAcrossMounts;
  } else if (pair.source.st_ino != pair.destination.st_ino) {
    const Answer from_root = root_of_coffer(from);
    const Answer to_root = root_of_coffer(to);
    if (from_root > 0 && to_root > 0)
      pair.kind = from_root == to_root ? FilePair::kInOneCoffer : FilePair::kAcrossCoffers;
  }
  return pair;
}

bool convert_both(int from, int to) {
  return convert(from, ConversionCause::kSplice) && convert(to, ConversionCause::kSplice);
}

off_t position_of(int fd, const off_t* offset) {
  return offset != nullptr ? *offset : ::lseek(fd, 0, SEEK_CUR);
}

// copy_file_range may copy less than it is asked to, so one buffer is enough.
long copy_across_coffers(int from, off_t* from_offset, int to, off_t* to_offset,
                         std::size_t bytes) {
  bytes = std::min(bytes, kBufferBytes);
  const std::unique_ptr<void, decltype(&std::free)> buffer(std::malloc(bytes), &std::free);
  if (buffer == nullptr) return -1;
  const off_t start = position_of(from, from_offset);
  const ssize_t got = ::pread(from, buffer.get(), bytes, start);
  if (got <= 0) return got;
  const ssize_t put = to_offset != nullptr ? ::pwrite(to, buffer.get(), got, *to_offset)
                                           : ::write(to, buffer.get(), got);
  if (put <= 0) return put;
  if (to_offset != nullptr) *to_offset += put;
  if (from_offset != nullptr) {
    *from_offset += put;
  } else {
    ::lseek(from, start + put, SEEK_SET);
  }
  return put;
}

Answer copy_in_coffer(int from, off_t* from_offset, int to, off_t* to_offset, std::size_t bytes,
                      off_t source_size) {
  return on_files(
      from, to, CallKind::kWrite,
      [&](DirectCoffer& coffer, OpenFile& source, OpenFile& destination) -> DirectResult {
        const off_t begin = from_offset != nullptr ? *from_offset : source.offset();
        const off_t at = to_offset != nullptr ? *to_offset : destination.offset();
        // The kernel knows which error a bad range deserves.
        if (begin < 0 || at < 0 || bytes > SSIZE_MAX) return refuse(kNotServed);
        const bool is_worth_sharing = bytes >= kPageBytes && source_size - begin > kBlockBytes &&
                                      begin % kBlockBytes == at % kBlockBytes;
        if (is_worth_sharing && !coffer.attachment().may_share()) return refuse(kNotServed);
        const auto copied =
            static_cast<off_t>(PMFUSE_TRY(destination.copy_from(source, begin, at, bytes)));
        from_offset != nullptr ? void(*from_offset += copied) : source.set_offset(begin + copied);
        to_offset != nullptr ? void(*to_offset += copied) : destination.set_offset(at + copied);
        return copied;
      });
}

Answer direct_copy(int from, off_t* from_offset, int to, off_t* to_offset, std::size_t bytes,
                   unsigned flags) {
  const FilePair pair = flags == 0 && bytes != 0 ? pair_of(from, to) : FilePair();
  if (pair.kind == FilePair::kAcrossMounts) return fail(EXDEV);
  if (pair.kind == FilePair::kAcrossCoffers)
    return copy_across_coffers(from, from_offset, to, to_offset, bytes);
  if (pair.kind == FilePair::kInOneCoffer) {
    if (const Answer copied =
            copy_in_coffer(from, from_offset, to, to_offset, bytes, pair.source.st_size))
      return copied;
  }
  return convert_both(from, to) ? Answer() : Answer(-1);
}

// How many bytes to clone, by the rules of ioctl_ficlonerange(2).
Result<off_t> check_clone(const file_clone_range& range, const struct stat& source,
                          const struct stat& destination) {
  const auto from = static_cast<off_t>(range.src_offset);
  const auto to = static_cast<off_t>(range.dest_offset);
  if (from < 0 || to < 0 || from > source.st_size) return refuse(EINVAL);
  const off_t rest = source.st_size - from;
  if (range.src_length > static_cast<std::uint64_t>(rest)) return refuse(EINVAL);
  const off_t bytes = range.src_length == 0 ? rest : static_cast<off_t>(range.src_length);
  if (bytes == 0) return 0;
  off_t end = 0;
  if (from % kBlockBytes != 0 || to % kBlockBytes != 0 || __builtin_add_overflow(to, bytes, &end))
    return refuse(EINVAL);
  // Part of a block can only be the last of both files.
  if (bytes % kBlockBytes != 0 && (bytes != rest || end < destination.st_size))
    return refuse(EINVAL);
  if (source.st_ino == destination.st_ino && std::abs(to - from) < bytes) return refuse(EINVAL);
  return bytes;
}

// For two regular files of one coffer, which are open in the right ways.
Result<> clone_range(int to, const file_clone_range& range, const FilePair& pair) {
  off_t left = PMFUSE_TRY(check_clone(range, pair.source, pair.destination));
  auto from_offset = static_cast<off_t>(range.src_offset);
  auto to_offset = static_cast<off_t>(range.dest_offset);
  while (left != 0) {
    const ssize_t copied =
        ::copy_file_range(static_cast<int>(range.src_fd), &from_offset, to, &to_offset, left, 0);
    if (copied <= 0) return refuse(copied < 0 ? errno : EINVAL);  // The source has shrunk.
    left -= copied;
  }
  return {};
}

// For two of the kernel's descriptors, which have passed its checks: they are regular files on one
// mount, and open in the right ways.
Result<> clone_through_mount(int to, const file_clone_range& range) {
  FilePair pair;
  // A FUSE mount's device is an unnamed one.
  if (::fstat(static_cast<int>(range.src_fd), &pair.source) != 0 || major(pair.source.st_dev) != 0)
    return refuse(EOPNOTSUPP);
  const int is_same_coffer = ::ioctl(to, kIsSameCofferIoctl, pair.source.st_ino);
  if (is_same_coffer != 1) return refuse(is_same_coffer == 0 ? EXDEV : EOPNOTSUPP);
  if (::fstat(to, &pair.destination) != 0) return refuse(errno);
  return clone_range(to, range, pair);
}

int to_status(const Result<>& result) {
  return result ? 0 : static_cast<int>(*fail(result.error()));
}

}  // namespace

int clone_file(int to, unsigned request, unsigned long argument,
               int (*kernel)(int, unsigned long, ...)) {
  if (request == FICLONERANGE && argument < kPageBytes) return static_cast<int>(*fail(EFAULT));
  const file_clone_range range = request == FICLONE
                                     ? file_clone_range{.src_fd = static_cast<int>(argument)}
                                     : *reinterpret_cast<const file_clone_range*>(
                                           argument);  // NOLINT(performance-no-int-to-ptr)
  const auto from = static_cast<int>(range.src_fd);
  const FilePair pair = pair_of(from, to);
  if (pair.kind == FilePair::kAcrossMounts || pair.kind == FilePair::kAcrossCoffers)
    return static_cast<int>(*fail(EXDEV));
  if (pair.kind == FilePair::kInOneCoffer) return to_status(clone_range(to, range, pair));
  if (!convert_both(from, to)) return -1;
  const int answer = kernel(to, request, argument);
  if (answer == 0 || errno != EOPNOTSUPP) return answer;
  return to_status(clone_through_mount(to, range));
}

PMFUSE_SERVE(ssize_t, copy_file_range,
             (int from, off_t* from_offset, int to, off_t* to_offset, size_t bytes, unsigned flags),
             (from, from_offset, to, to_offset, bytes, flags),
             direct_copy(from, from_offset, to, to_offset, bytes, flags))

}  // namespace pmfuse::preload
