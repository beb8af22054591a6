#include "fuse/shared_opens.h"

#include <fcntl.h>

namespace pmfuse {

// With direct_io the daemon alone decides where appended data goes, and clients need not stand
// back. But it must then drop other opens' pages at each write, so the two kinds are kept apart
// where they can be.
std::uint64_t SharedOpens::kind_of_open(const Session& session, Ino ino, int flags) {
  if (session.options().cache == CacheMode::kNone) return kDirectIo;
  const bool appends = (flags & O_APPEND) != 0;
  if ((flags & O_DIRECT) != 0) return appends ? kDirectIo : 0;

  const std::scoped_lock lock(mutex_);
  const auto others = files_.find(ino);
  const bool is_first = others == files_.end();
  // One that can read can be mapped, which older kernels refuse with direct_io.
  if (appends && (flags & O_ACCMODE) == O_WRONLY && (is_first || others->second.counted == 0)) {
    return kDirectIo;
  }
  const bool joins_appenders =
      !is_first && others->second.appenders != 0 && kernel_maps_direct_io();
  return joins_appenders ? kDirectIo | kCountedAtOpen : kCountedAtOpen;
}

Result<> SharedOpens::open(const Session& session, Ino ino, fuse_file_info& file) {
  const std::uint64_t kind = kind_of_open(session, ino, file.flags);
  const bool is_counted = (kind & kCountedAtOpen) != 0;
  if (is_counted) PMFUSE_TRY(engine_.count_cached_open(ino, +1));

  file.direct_io = (kind & kDirectIo) != 0;
  file.keep_cache = true;
  std::unique_lock lock(mutex_);
  dropped_.wait(lock, [&] { return files_[ino].droppers == 0; });
  last_handle_ += kHandleStep;
  file.fh = last_handle_ | kind;
  if (kind == kDirectIo) ++files_[ino].appenders;
  if (is_counted) {
    ++files_[ino].counted;
  } else {
    files_[ino].uncounted.insert(file.fh);
  }
  return {};
}

Result<> SharedOpens::count_as_cached(Ino ino, const fuse_file_info& file) {
  if ((file.fh & kCountedAtOpen) != 0) return {};
  std::unique_lock lock(mutex_);
  OpenFile& opens = files_[ino];  // The handle keeps it there.
  if (!opens.uncounted.contains(file.fh)) return {};
  lock.unlock();
  PMFUSE_TRY(engine_.count_cached_open(ino, +1));
  lock.lock();
  const bool is_first = opens.uncounted.erase(file.fh) != 0;
  if (is_first) ++opens.counted;
  lock.unlock();
  return is_first ? Result<>() : engine_.count_cached_open(ino, -1);
}

void SharedOpens::close(Session& session, Ino ino, const fuse_file_info& file) {
  std::unique_lock lock(mutex_);
  OpenFile& opens = files_[ino];
  const bool was_counted = opens.uncounted.erase(file.fh) == 0;
  if (was_counted) --opens.counted;
  if (file.fh % kHandleStep == kDirectIo) --opens.appenders;
  if (was_counted && opens.counted == 0) {
    ++opens.droppers;
    lock.unlock();
    session.drop_pages(ino);
    lock.lock();
    --opens.droppers;
    dropped_.notify_all();
  }
  if (opens.counted == 0 && opens.droppers == 0 && opens.uncounted.empty()) files_.erase(ino);
  lock.unlock();
  if (was_counted) std::ignore = engine_.count_cached_open(ino, -1);
}

bool SharedOpens::may_have_pages(Ino ino) {
  const std::scoped_lock lock(mutex_);
  const auto found = files_.find(ino);
  return found != files_.end() && found->second.counted != 0;
}

}  // namespace pmfuse
