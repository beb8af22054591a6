#include "fuse/request.h"

#include "engine/posix_stat.h"

namespace pmfuse {

static_assert(kRootIno == FUSE_ROOT_ID);

fuse_entry_param entry_of(const Stat& stat) {
  // The kernel gives the root generation 0, and would take any other for a different inode.
  return {.ino = stat.ino,
          .generation = stat.ino == kRootIno ? 0 : stat.generation,
          .attr = posix_stat_of(stat),
          .attr_timeout = cache_seconds(stat.is_shared),
          .entry_timeout = cache_seconds(stat.is_shared)};
}

void Request::reply_attributes(const Result<Stat>& stat) const {
  if (!stat) return reply_error(stat.error());
  const struct stat attributes = posix_stat_of(*stat);
  fuse_reply_attr(raw_, &attributes, cache_seconds(stat->is_shared));
}

void Request::reply_written(const Result<std::size_t>& bytes) const {
  if (!bytes) return reply_error(bytes.error());
  fuse_reply_write(raw_, *bytes);
}

void Request::reply_entry(const Result<Stat>& stat) const {
  if (!stat) return reply_error(stat.error());
  send_entry(entry_of(*stat));
}

void Request::reply_entry(Ino directory, const char* name, const Result<Stat>& stat) const {
  if (!stat) return reply_error(stat.error());
  send_entry(named_entry(directory, name, *stat));
}

fuse_entry_param Request::named_entry(Ino directory, const char* name, const Stat& stat) const {
  fuse_entry_param entry = entry_of(stat);
  if (!stat.is_shared) return entry;
  if (engine().is_shared(directory)) {
    server().shared_names.note(session_, directory, name, stat);
  } else {
    entry.entry_timeout =
        kCacheSeconds;  // A direct coffer's own name is out of its clients' reach.
  }
  return entry;
}

void Request::send_entry(const fuse_entry_param& entry) const {
  if (fuse_reply_entry(raw_, &entry) != 0) engine().forget(entry.ino);
}

}  // namespace pmfuse
