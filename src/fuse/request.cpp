#include "fuse/request.h"

namespace pmfuse {
namespace {

static_assert(kRootIno == FUSE_ROOT_ID);

timespec timespec_of(Time time) { return {time.seconds, time.nanoseconds}; }

struct stat attributes_of(const Stat& stat) {
  struct stat attributes {};
  attributes.st_ino = stat.ino;
  attributes.st_mode = stat.mode;
  attributes.st_nlink = stat.link_count;
  attributes.st_uid = stat.uid;
  attributes.st_gid = stat.gid;
  attributes.st_rdev = stat.device;
  attributes.st_size = static_cast<off_t>(stat.size_bytes);
  attributes.st_blksize = kPageBytes;
  attributes.st_blocks = static_cast<blkcnt_t>(stat.sectors);
  attributes.st_atim = timespec_of(stat.access_time);
  attributes.st_mtim = timespec_of(stat.modify_time);
  attributes.st_ctim = timespec_of(stat.change_time);
  return attributes;
}

}  // namespace

fuse_entry_param entry_of(const Stat& stat) {
  // The kernel gives the root generation 0, and would take any other for a different inode.
  return {.ino = stat.ino,
          .generation = stat.ino == kRootIno ? 0 : stat.generation,
          .attr = attributes_of(stat),
          .attr_timeout = kCacheSeconds,
          .entry_timeout = kCacheSeconds};
}

void Request::reply_attributes(const Result<Stat>& stat) const {
  if (!stat) return reply_error(stat.error());
  const struct stat attributes = attributes_of(*stat);
  fuse_reply_attr(raw_, &attributes, kCacheSeconds);
}

void Request::reply_written(const Result<std::size_t>& bytes) const {
  if (!bytes) return reply_error(bytes.error());
  fuse_reply_write(raw_, *bytes);
}

void Request::reply_entry(const Result<Stat>& stat) const {
  if (!stat) return reply_error(stat.error());
  const fuse_entry_param entry = entry_of(*stat);
  if (fuse_reply_entry(raw_, &entry) != 0) engine().forget(stat->ino);
}

void Request::reply_opened_entry(const Result<Stat>& stat, fuse_file_info& file) const {
  if (!stat) return reply_error(stat.error());
  const fuse_entry_param entry = entry_of(*stat);
  session_.set_open_flags(file);
  if (fuse_reply_create(raw_, &entry, &file) != 0) engine().forget(stat->ino);
}

}  // namespace pmfuse
