// Attributes, extended attributes, and the space in a coffer.

#include <sys/sysmacros.h>

#include "format/objects.h"
#include "fuse/request.h"
#include "fuse/set_id.h"

namespace pmfuse {
namespace {

void get_attributes(Request request, Ino ino, fuse_file_info* /*file*/) {
  Result<Stat> stat = request.engine().get_attributes(ino);
  if (stat && stat->is_shared) request.server().admissions.apply(request.caller(), *stat);
  request.reply_attributes(stat);
}

#if FUSE_VERSION >= FUSE_MAKE_VERSION(3, 18)
// The kernel asks this way only for the birth time.
void get_statx(Request request, Ino ino, int /*flags*/, int /*mask*/, fuse_file_info* /*file*/) {
  const Result<Stat> stat = request.engine().get_attributes(ino);
  if (!stat) return request.reply_error(stat.error());
  const auto stamp = [](Time time) { return statx_timestamp{time.seconds, time.nanoseconds}; };
  struct statx attributes = {.stx_mask = STATX_BASIC_STATS | STATX_BTIME,
                             .stx_blksize = kPageBytes,
                             .stx_nlink = stat->link_count,
                             .stx_uid = stat->uid,
                             .stx_gid = stat->gid,
                             .stx_mode = static_cast<std::uint16_t>(stat->mode),
                             .stx_ino = stat->ino,
                             .stx_size = stat->size_bytes,
                             .stx_blocks = stat->sectors,
                             .stx_atime = stamp(stat->access_time),
                             .stx_btime = stamp(stat->birth_time),
                             .stx_ctime = stamp(stat->change_time),
                             .stx_mtime = stamp(stat->modify_time),
                             .stx_rdev_major = major(stat->device),
                             .stx_rdev_minor = minor(stat->device)};
  fuse_reply_statx(request.raw(), 0, &attributes, cache_seconds(stat->is_shared));
}
#endif

AttributeChange change_of(const struct stat& values, int fields) {
  const auto has = [&](int field) { return (fields & field) != 0; };
  const auto time = [](const timespec& value) {
    return Time{value.tv_sec, static_cast<std::uint32_t>(value.tv_nsec)};
  };
  AttributeChange change;
  if (has(FUSE_SET_ATTR_MODE)) change.mode = values.st_mode & ALLPERMS;
  if (has(FUSE_SET_ATTR_UID)) change.uid = values.st_uid;
  if (has(FUSE_SET_ATTR_GID)) change.gid = values.st_gid;
  if (has(FUSE_SET_ATTR_SIZE)) change.size_bytes = values.st_size;
  if (has(FUSE_SET_ATTR_ATIME)) change.access_time = time(values.st_atim);
  if (has(FUSE_SET_ATTR_MTIME)) change.modify_time = time(values.st_mtim);
  if (has(FUSE_SET_ATTR_CTIME)) change.change_time = time(values.st_ctim);
  if (has(FUSE_SET_ATTR_ATIME_NOW)) change.access_time = kNow;
  if (has(FUSE_SET_ATTR_MTIME_NOW)) change.modify_time = kNow;
  return change;
}

// The set-id bits that go with a SETATTR.
Result<std::uint32_t> bits_to_clear(Request request, Ino ino, const AttributeChange& change) {
  const bool is_chown = change.uid || change.gid;
  const bool is_unprivileged_truncate =
      change.size_bytes && kernel_asks_to_clear_set_id().value_or(!request.is_from_root());
  // chown(-1, -1) arrives with nothing to set. The kernel lets anyone send it.
  const bool is_empty =
      !is_chown && !change.mode && !change.size_bytes && !change.access_time && !change.modify_time;
  if (!is_chown && !is_unprivileged_truncate && !is_empty) return 0;

  const Stat file = PMFUSE_TRY(request.engine().get_attributes(ino));
  if (is_empty && !request.is_from_root() && request.caller().uid != file.uid) return 0;
  return set_id_bits_at_stake(request, file);
}

void set_attributes(Request request, Ino ino, struct stat* values, int fields,
                    fuse_file_info* /*file*/) {
  AttributeChange change = change_of(*values, fields);
  const Result<std::uint32_t> bits = bits_to_clear(request, ino, change);
  if (!bits) return request.reply_error(bits.error());
  change.clear_mode_bits = *bits;
  request.reply_attributes(
      request.with_space([&] { return request.engine().set_attributes(ino, change); }));
}

// With a `room` of 0 the caller only wants the size.
void reply_sized(Request request, const Result<std::string>& bytes, std::size_t room) {
  if (!bytes) return request.reply_error(bytes.error());
  if (room == 0) {
    fuse_reply_xattr(request.raw(), bytes->size());
  } else if (bytes->size() <= room) {
    fuse_reply_buf(request.raw(), bytes->data(), bytes->size());
  } else {
    request.reply_error(ERANGE);
  }
}

void get_xattr(Request request, Ino ino, const char* name, std::size_t room) {
  reply_sized(request, request.engine().get_xattr(ino, name), room);
}

std::string without_trusted_names(std::string_view names) {
  std::string shown;
  while (!names.empty()) {
    const std::string_view name = names.substr(0, std::min(names.find('\0'), names.size()) + 1);
    if (!name.starts_with("trusted.")) shown += name;
    names.remove_prefix(name.size());
  }
  return shown;
}

// The kernel guards the values of trusted attributes, but leaves their names to the file system.
void list_xattrs(Request request, Ino ino, std::size_t room) {
  Result<std::string> names = request.engine().list_xattrs(ino);
  if (names && !request.is_from_root()) names = without_trusted_names(*names);
  reply_sized(request, names, room);
}

void set_xattr(Request request, Ino ino, const char* name, const char* value, std::size_t bytes,
               int flags) {
  // An access ACL sets the mode, and as with chmod an outsider to the group loses setgid.
  std::uint32_t clear_mode_bits = 0;
  if (std::string_view(name) == "system.posix_acl_access") {
    const Result<Stat> file = request.engine().get_attributes(ino);
    if (file && (file->mode & S_ISGID) != 0 && !speaks_for_group(request, file->gid)) {
      clear_mode_bits = S_ISGID;
    }
  }
  request.reply(request.with_space([&] {
    return request.engine().set_xattr(ino, name, {value, bytes}, flags, clear_mode_bits);
  }));
}

void remove_xattr(Request request, Ino ino, const char* name) {
  request.reply(request.engine().remove_xattr(ino, name));
}

void get_space(Request request, Ino ino) {
  Engine& engine = request.engine();
  // Or df would count files just removed.
  if (engine.is_shared(ino)) request.server().shared_names.drop_removed(engine.coffer_of(ino));
  request.session().workers().wait_for_forgets();
  const Result<Space> space = engine.space(ino);
  if (!space) return request.reply_error(space.error());
  const struct statvfs answer = {.f_bsize = kPageBytes,
                                 .f_frsize = kPageBytes,
                                 .f_blocks = space->total_pages,
                                 .f_bfree = space->free_pages,
                                 .f_bavail = space->available_pages,
                                 .f_files = space->used_inodes + space->free_inodes,
                                 .f_ffree = space->free_inodes,
                                 .f_namemax = kNameBytesMax};
  fuse_reply_statfs(request.raw(), &answer);
}

}  // namespace

void add_attribute_handlers(fuse_lowlevel_ops& handlers) {
  handlers.getattr = handle<get_attributes>;
#if FUSE_VERSION >= FUSE_MAKE_VERSION(3, 18)
  handlers.statx = handle<get_statx>;
#endif
  handlers.setattr = handle<set_attributes>;
  handlers.getxattr = handle<get_xattr>;
  handlers.listxattr = handle<list_xattrs>;
  handlers.setxattr = handle<set_xattr>;
  handlers.removexattr = handle<remove_xattr>;
  handlers.statfs = handle<get_space>;
}

}  // namespace pmfuse
