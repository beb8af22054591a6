#include "fuse/shared_opens.h"

#include <fcntl.h>

namespace pmfuse {

Result<> SharedOpens::open(const Session& session, Ino ino, fuse_file_info& file) {
  const bool wants_no_cache = (file.flags & O_DIRECT) != 0;
  // With direct_io the daemon alone decides where appended data goes. But older kernels refuse
  // shared mappings of such an open, so one that could be mapped does without.
  const bool only_appends =
      (file.flags & O_APPEND) != 0 && (wants_no_cache || (file.flags & O_ACCMODE) == O_WRONLY);
  const bool is_direct_io = only_appends || session.options().cache == CacheMode::kNone;
  const bool is_counted = !is_direct_io && !wants_no_cache;
  if (is_counted) PMFUSE_TRY(engine_.count_cached_open(ino, +1));

  file.direct_io = is_direct_io;
  file.keep_cache = !is_counted;  // Any pages are another open's.
  file.fh = next_handle_.fetch_add(kFirstHandle) | (is_direct_io ? kDirectIo : 0) |
            (is_counted ? kCountedAtOpen : 0);
  return {};
}

Result<> SharedOpens::count_as_cached(Ino ino, const fuse_file_info& file) {
  if ((file.fh & kCountedAtOpen) != 0) return {};
  std::unique_lock lock(mutex_);
  if (counted_later_.contains(file.fh)) return {};
  lock.unlock();
  PMFUSE_TRY(engine_.count_cached_open(ino, +1));
  lock.lock();
  const bool is_first = counted_later_.insert(file.fh).second;
  lock.unlock();
  return is_first ? Result<>() : engine_.count_cached_open(ino, -1);
}

void SharedOpens::close(Session& session, Ino ino, const fuse_file_info& file) {
  if ((file.fh & kCountedAtOpen) == 0) {
    const std::scoped_lock lock(mutex_);
    if (counted_later_.erase(file.fh) == 0) return;
  }
  session.drop_pages(ino);
  std::ignore = engine_.count_cached_open(ino, -1);
}

}  // namespace pmfuse
