#include "fuse/flags.h"

#include <linux/fs.h>

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "core/fs/flags.h"
#include "fuse/open_handle.h"

namespace pmfuse {
namespace {

static_assert(PmAttributes::kImmutable == FS_IMMUTABLE_FL &&
              PmAttributes::kAppendOnly == FS_APPEND_FL && PmAttributes::kNoDump == FS_NODUMP_FL &&
              PmAttributes::kNoAtime == FS_NOATIME_FL);

// Each flag, and its value in a struct fsxattr.
constexpr std::pair<unsigned, unsigned> kXflags[] = {{FS_IMMUTABLE_FL, FS_XFLAG_IMMUTABLE},
                                                     {FS_APPEND_FL, FS_XFLAG_APPEND},
                                                     {FS_NODUMP_FL, FS_XFLAG_NODUMP},
                                                     {FS_NOATIME_FL, FS_XFLAG_NOATIME}};

void reply_flags(Request request, Ino ino, unsigned number) {
  const Result<Stat> file = request.engine().get_attributes(ino);
  if (!file) return request.reply_error(file.error());
  if (number == FS_IOC_GETFLAGS) {
    const unsigned flags = file->flags & PmAttributes::kChattrFlags;
    fuse_reply_ioctl(request.raw(), 0, &flags, sizeof flags);
    return;
  }
  fsxattr answer{};
  for (const auto& [flag, xflag] : kXflags) {
    if ((file->flags & flag) != 0) answer.fsx_xflags |= xflag;
  }
  fuse_reply_ioctl(request.raw(), 0, &answer, sizeof answer);
}

template <class Argument>
Result<Argument> ioctl_argument(const void* in, std::size_t in_bytes) {
  Argument argument{};
  if (in_bytes != sizeof argument) return refuse(ENOTTY);
  std::memcpy(&argument, in, sizeof argument);
  return argument;
}

Result<unsigned> flags_wanted(unsigned number, const void* in, std::size_t in_bytes) {
  // The kernel sends an int, though the ioctl's number says long.
  if (number == FS_IOC_SETFLAGS) return ioctl_argument<unsigned>(in, in_bytes);
  fsxattr wanted = PMFUSE_TRY(ioctl_argument<fsxattr>(in, in_bytes));
  unsigned flags = 0;
  for (const auto& [flag, xflag] : kXflags) {
    if ((wanted.fsx_xflags & xflag) != 0) flags |= flag;
    wanted.fsx_xflags &= ~xflag;
  }
  // XFS sets these two by itself, so a program that copies a file's flags may pass them on.
  constexpr unsigned kReportedOnly = FS_XFLAG_PREALLOC | FS_XFLAG_HASATTR;
  if ((wanted.fsx_xflags & ~kReportedOnly) != 0 || wanted.fsx_projid != 0)
    return refuse(EOPNOTSUPP);
  return flags;
}

// The kernel holds the inode's lock, so no write(2) is under way.
Result<> change_flags(Request request, Ino ino, unsigned flags) {
  const unsigned before = PMFUSE_TRY(request.engine().get_attributes(ino)).flags;
  if (is_in_snapshot(before)) return refuse(EROFS);
  if (((before ^ flags) & kProtectingFlags) != 0) {
    request.server().mappings.settle(ino);
    // What the kernel has cached must be judged by the flags under which it was stored. If those
    // refuse it, its writer is told, and the flags can change all the same.
    const Result<> stored = request.server().writable_files.write_back(request.session(), ino);
    if (!stored && stored.error() != EPERM) return stored;
  }
  PMFUSE_TRY(request.engine().set_flags(ino, flags));
  request.session().expire_attributes(ino);  // The change time is new.
  return {};
}

// How many bytes at the start of the file that handle may not change.
Result<std::uint64_t> bytes_to_keep(Request request, Ino ino, const fuse_file_info& file) {
  if ((file.fh & kAppendHandle) == 0) return 0;
  const Stat stat = PMFUSE_TRY(request.engine().get_attributes(ino));
  return is_protected(stat.flags) ? stat.size_bytes : 0;
}

}  // namespace

bool is_flags_ioctl(unsigned number) {
  return number == FS_IOC_GETFLAGS || number == FS_IOC_SETFLAGS || number == FS_IOC_FSGETXATTR ||
         number == FS_IOC_FSSETXATTR;
}

void serve_flags_ioctl(Request request, Ino ino, unsigned number, const void* in,
                       std::size_t in_bytes) {
  if (number == FS_IOC_GETFLAGS || number == FS_IOC_FSGETXATTR)
    return reply_flags(request, ino, number);
  const Result<> changed = flags_wanted(number, in, in_bytes).and_then([&](unsigned flags) {
    return change_flags(request, ino, flags);
  });
  if (!changed) return request.reply(changed);
  fuse_reply_ioctl(request.raw(), 0, nullptr, 0);
}

Result<> check_write_appends(Request request, Ino ino, const fuse_file_info& file,
                             FilePosition offset) {
  if (offset < PMFUSE_TRY(bytes_to_keep(request, ino, file))) return refuse(EPERM);
  return {};
}

Result<> check_pages_append(Request request, Ino ino, const fuse_file_info& file,
                            FilePosition offset, std::span<const std::byte> pages) {
  if (offset >= PMFUSE_TRY(bytes_to_keep(request, ino, file))) return {};
  std::vector<std::byte> stored(pages.size());
  stored.resize(PMFUSE_TRY(request.engine().read(ino, offset, stored, /*keep_times=*/true)));
  // A writeback cache sends appended pages in any order, so zeros may be a gap that these fill.
  const bool may_fill = request.session().options().cache == CacheMode::kWriteback;
  const auto is_kept = [&](std::byte was, std::byte is) {
    return is == was || (may_fill && was == std::byte{0});
  };
  if (!std::ranges::equal(stored, pages.first(stored.size()), is_kept)) return refuse(EPERM);
  return {};
}

}  // namespace pmfuse
