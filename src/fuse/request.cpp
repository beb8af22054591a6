#include "fuse/request.h"

#include "core/fs/posix_stat.h"

namespace pmfuse {

static_assert(kRootIno == FUSE_ROOT_ID);

double Request::cache_seconds(const Stat& stat) const {
  // Under a writeback cache a file gains data unseen. Archivers take one with no blocks for a hole,
  // so that count is never cached, and neither is the one page that stands in for it while the file
  // is open for writing (see get_attributes).
  const bool may_gain_data =
      session_.options().cache == CacheMode::kWriteback && S_ISREG(stat.mode) &&
      (stat.sectors == 0 ||
       (stat.sectors == kPageBytes / 512 && server().writable_files.contains(stat.ino)));
  return !may_cache(stat.ino) || stat.may_lose_sectors || may_gain_data ? 0 : kCacheSeconds;
}

fuse_entry_param Request::entry_of(const Stat& stat) const {
  // The kernel gives the root generation 0, and would take any other for a different inode.
  return {.ino = stat.ino,
          .generation = stat.ino == kRootIno ? 0 : stat.generation,
          .attr = posix_stat_of(stat),
          .attr_timeout = cache_seconds(stat),
          .entry_timeout = kCacheSeconds};
}

void Request::reply_attributes(const Result<Stat>& stat) const {
  if (!stat) return reply_error(stat.error());
  const struct stat attributes = posix_stat_of(*stat);
  fuse_reply_attr(raw_, &attributes, cache_seconds(*stat));
}

void Request::reply_written(const Result<std::size_t>& bytes) const {
  if (!bytes) return reply_error(bytes.error());
  fuse_reply_write(raw_, *bytes);
}

void Request::reply_entry(const Result<Stat>& stat) const {
  if (!stat) return reply_error(stat.error());
  send_entry(entry_of(*stat));
}

void Request::count_error(int error) const {
  server().errors.count(error);
  if (current_request != nullptr && is_writeback(*current_request)) ++server().dropped_writebacks;
}

void Request::send_entry(const fuse_entry_param& entry) const {
  if (fuse_reply_entry(raw_, &entry) != 0) engine().forget(entry.ino);
}

}  // namespace pmfuse
