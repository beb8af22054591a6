// Attributes, extended attributes, and the space in a coffer.

#include <linux/capability.h>
#include <sys/syscall.h>

#include "core/fs/flags.h"
#include "format/objects.h"
#include "fuse/callers.h"
#include "fuse/control.h"
#include "fuse/request.h"
#include "fuse/set_id.h"

namespace pmfuse {
namespace {

// With a block count that tools which skip holes can rely on. The kernel names an open `file` only
// when it asks for its own sake.
Result<Stat> attributes_with_blocks(Request request, Ino ino, const fuse_file_info* file) {
  WritableFiles& files = request.server().writable_files;
  request.server().mappings.settle(ino);
  if (file == nullptr) files.give_back_if_quick(request.session(), ino);
  Stat stat = PMFUSE_TRY(request.engine().get_attributes(ino));
  // A writeback cache may hold data that the engine has not seen. To ask the kernel for it would
  // drop the file's pages, and with them a direct read into a mapping that is under way.
  if (request.session().options().cache == CacheMode::kWriteback && stat.sectors == 0 &&
      files.contains(ino))
    stat.sectors = kPageBytes / 512;
  return stat;
}

void get_attributes(Request request, Ino ino, fuse_file_info* file) {
  const Result<Stat> stat = ReopenGrants::is_grant_directory(ino)
                                ? ReopenGrants::stat_of_directory(ino)
                                : attributes_with_blocks(request, ino, file);
  if (stat) offer_birth_time({stat->birth_time.seconds, stat->birth_time.nanoseconds});
  request.reply_attributes(stat);
}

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
  const bool is_unprivileged_truncate = change.size_bytes && kernel_asks_to_clear_set_id() != false;
  const bool is_empty =
      !is_chown && !change.mode && !change.size_bytes && !change.access_time && !change.modify_time;
  if (!is_chown && !is_unprivileged_truncate && !is_empty) return 0;

  const Stat file = PMFUSE_TRY(request.engine().get_attributes(ino));
  const std::uint32_t bits = set_id_bits_at_stake(request, file);
  if (bits != 0 && is_chown && is_copy_up(request, file)) return 0;
  return bits != 0 && is_empty && !may_clear_by_empty_setattr(request, file) ? 0 : bits;
}

// A few bytes live in the inode, and their page needs no other space until the file outgrows it.
// The kernel writes a dirty page back after a truncate, when an error could no longer be reported.
Result<> prepare_growth(Request request, Ino ino, std::uint64_t size_bytes) {
  if (size_bytes <= PmInode::kInlineBytes || !request.server().writable_files.contains(ino))
    return {};
  const Stat file = PMFUSE_TRY(request.engine().get_attributes(ino));
  if (file.sectors != 1 || file.size_bytes > PmInode::kInlineBytes) return {};
  PMFUSE_TRY(check_unprotected(file.flags));
  return request.engine().allocate(ino, FALLOC_FL_KEEP_SIZE, 0, 1);
}

// After a write with O_DIRECT has failed, the kernel cuts the file back to the size that it knows.
// That may be an old one, if the file has been leased by way of another descriptor.
bool undoes_failed_write(Request request, Ino ino) {
  return request.server().open_files.bypasses_cache(ino) &&
         is_in_call(request.caller().pid, {SYS_write, SYS_pwrite64, SYS_writev, SYS_pwritev,
                                           SYS_pwritev2, SYS_io_submit}) == true;
}

Result<Stat> change_attributes(Request request, Ino ino, AttributeChange change,
                               const fuse_file_info* file) {
  request.server().mappings.settle(ino);
  if (change.size_bytes && undoes_failed_write(request, ino))
    return request.engine().get_attributes(ino);
  change.clear_mode_bits = PMFUSE_TRY(bits_to_clear(request, ino, change));
  const auto apply = [&]() -> Result<Stat> {
    PMFUSE_TRY(prepare_growth(request, ino, change.size_bytes.value_or(0)));
    return request.engine().set_attributes(ino, change);
  };
  const Stat stat = PMFUSE_TRY(request.with_space(apply));
  if (change.size_bytes && file != nullptr && is_sync(*file))
    PMFUSE_TRY(request.engine().fsync(ino));
  return stat;
}

void set_attributes(Request request, Ino ino, struct stat* values, int fields,
                    fuse_file_info* file) {
  // The kernel holds a file's dirty pages back while it changes the size, and with a writeback
  // cache sends the times along with them.
  std::optional<StoreLog::Disturbance> disturbance;
  if (((fields & FUSE_SET_ATTR_SIZE) != 0 ||
       request.session().options().cache == CacheMode::kWriteback) &&
      request.server().writable_files.contains(ino))
    disturbance.emplace(request.server().store_log, ino, request.caller().pid);
  Result<Stat> changed = change_attributes(request, ino, change_of(*values, fields), file);
  // Only a writeback cache names an open file along with the times. They are those of writes, which
  // may have come before the flag that now refuses them, so they must not fail the writer's close.
  const bool is_from_cache =
      file != nullptr && fields == (FUSE_SET_ATTR_MTIME | FUSE_SET_ATTR_CTIME);
  if (!changed && changed.error() == EPERM && is_from_cache)
    changed = request.engine().get_attributes(ino);
  request.reply_attributes(changed);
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
  if (std::string_view(name).starts_with(kQueryPrefix))
    return answer_query(request, ino, name, room);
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

// overlayfs lists a file's attributes to copy it up, with the rights of whoever mounted it. Where
// the kernel hides callers, /proc shows only those of the program that set the copy off.
bool may_list_trusted_names(Request request) {
  constexpr long kListxattrat = 465;
  constexpr long k32BitListxattr = 232;  // A 32-bit program's three calls start here.
  return request.caller().credentials().can(CAP_SYS_ADMIN) ||
         (kernel_hides_callers() &&
          is_in_call(request.caller().pid,
                     {SYS_listxattr, SYS_llistxattr, SYS_flistxattr, kListxattrat, k32BitListxattr,
                      k32BitListxattr + 1, k32BitListxattr + 2}) == false);
}

// The kernel guards the values of trusted attributes, but leaves their names to the file system.
void list_xattrs(Request request, Ino ino, std::size_t room) {
  Result<std::string> names = request.engine().list_xattrs(ino);
  if (names && names->find("trusted.") != std::string::npos && !may_list_trusted_names(request))
    names = without_trusted_names(*names);
  reply_sized(request, names, room);
}

// An access ACL sets the mode, and as with chmod an outsider to the group loses setgid. Before
// Linux 5.13 the kernel does not say who is one.
bool acl_clears_setgid(Request request, Ino ino) {
  if (const std::optional<bool> is_asked = kernel_asks_to_clear_set_id()) return *is_asked;
  const Result<Stat> file = request.engine().get_attributes(ino);
  return file && (file->mode & S_ISGID) != 0 && !speaks_for_group(request, file->gid);
}

void set_xattr(Request request, Ino ino, const char* name, const char* value, std::size_t bytes,
               int flags) {
  const bool is_acl = std::string_view(name) == "system.posix_acl_access";
  const std::uint32_t clear_mode_bits = is_acl && acl_clears_setgid(request, ino) ? S_ISGID : 0;
  request.reply(request.with_space([&] {
    return request.engine().set_xattr(ino, name, {value, bytes}, flags, clear_mode_bits);
  }));
}

void remove_xattr(Request request, Ino ino, const char* name) {
  request.reply(request.engine().remove_xattr(ino, name));
}

void get_space(Request request, Ino ino) {
  Volume& engine = request.engine();
  // Or df would count files just removed.
  request.server().mappings.settle_all();
  request.session().workers().wait_for_forgets();
  request.server().writable_files.give_back_if_quick_in(request.session(), engine.coffer_of(ino));
  const Result<Space> space = engine.space(ino);
  if (!space) return request.reply_error(space.error());
  // Whoever needs these gets them back.
  const std::uint64_t standby = request.server().copy_space.standby_pages_in(engine.coffer_of(ino));
  const struct statvfs answer = {.f_bsize = kPageBytes,
                                 .f_frsize = kPageBytes,
                                 .f_blocks = space->total_pages,
                                 .f_bfree = space->free_pages + standby,
                                 .f_bavail = space->available_pages + standby,
                                 .f_files = space->used_inodes + space->free_inodes,
                                 .f_ffree = space->free_inodes,
                                 .f_namemax = kNameBytesMax};
  fuse_reply_statfs(request.raw(), &answer);
}

}  // namespace

void add_attribute_handlers(fuse_lowlevel_ops& handlers) {
  handlers.getattr = handle<get_attributes>;
  handlers.setattr = handle<set_attributes>;
  handlers.getxattr = handle<get_xattr>;
  handlers.listxattr = handle<list_xattrs>;
  handlers.setxattr = handle<set_xattr>;
  handlers.removexattr = handle<remove_xattr>;
  handlers.statfs = handle<get_space>;
}

}  // namespace pmfuse
