// Opening, creating and closing. Every open is counted (open_files.h), and one through which the
// kernel can dirty pages has more state (writable_files.h).

#include <linux/capability.h>

#include "core/fs/flags.h"
#include "core/fs/permissions.h"
#include "fuse/request.h"
#include "fuse/set_id.h"

namespace pmfuse {
namespace {

// A create starts again if a client with a lease makes and removes the name meanwhile. After this
// many tries it gives ESTALE, and the kernel looks the name up afresh.
constexpr int kCreateAttemptsMax = 100;

void count_close(Request request, Ino ino, const fuse_file_info& file) {
  Server& server = request.server();
  const auto close = [&] { server.open_files.close(ino, file); };
  if ((file.fh & kBypassHandle) == 0) return close();
  server.mappings.leave_bypass(request.session(), ino, close);
}

// Also for an open whose reply did not get there, as no RELEASE will come.
void end_open(Request request, Ino ino, const fuse_file_info& file) {
  if ((file.fh & kOldAccessTimeHandle) != 0) request.session().expire_attributes(ino);
  request.server().store_log.note_release(file.fh);
  request.server().writable_files.close(request.session(), ino, file.flags,
                                        [&] { request.server().copy_space.note_last_close(ino); });
  count_close(request, ino, file);
}

Result<> begin_open(Request request, Ino ino, bool is_empty, fuse_file_info& file) {
  Server& server = request.server();
  Session& session = request.session();
  session.set_open_flags(file);
  if ((file.flags & O_DSYNC) != 0) file.fh = kSyncHandle;  // O_SYNC has this bit.
  if ((file.flags & O_APPEND) != 0) file.fh |= kAppendHandle;
  server.mappings.settle_for_open(session, ino);
  server.open_files.open(ino, file, request.caller().pid);
  server.leases.end_and_tell_size(session, ino);
  const Result<> opened =
      server.writable_files.open(session, ino, file.flags, request.caller().pid, is_empty,
                                 [&] { return server.sharing_windows.may_share(ino); });
  if (!opened) count_close(request, ino, file);
  if ((file.flags & O_ACCMODE) == O_RDWR) server.full_pool_reads.holds().wait_for_hold_of(ino);
  return opened;
}

Result<> open_existing(Request request, Ino ino, fuse_file_info& file) {
  Server& server = request.server();
  const bool is_writer = (file.flags & O_ACCMODE) != O_RDONLY;
  const bool may_be_dirty = server.writable_files.contains(ino);
  const unsigned flags =
      is_writer || may_be_dirty ? PMFUSE_TRY(server.engine.get_attributes(ino)).flags : 0;
  PMFUSE_TRY(check_may_open(flags, file.flags));
  if (is_writer) server.coffer_moves.note_destination(request.caller().pid, ino);
  PMFUSE_TRY(begin_open(request, ino, /*is_empty=*/false, file));
  // The kernel's pages may hold stores that the flags will refuse. Nobody new may see those, and
  // the error for them must not go to a reader's close.
  if (may_be_dirty && is_protected(flags)) {
    file.keep_cache = false;
    file.noflush = !is_writer;
  }
  return {};
}

void open_file(Request request, Ino ino, fuse_file_info* file) {
  const Result<> opened = open_existing(request, ino, *file);
  if (!opened) return request.reply(opened);
  request.server().early_reads.note_open(request, ino, *file);
  if (fuse_reply_open(request.raw(), file) != 0) end_open(request, ino, *file);
}

void release_file(Request request, Ino ino, fuse_file_info* file) {
  end_open(request, ino, *file);
  request.reply_error(0);
}

// Hands the inode's reference to the kernel, or back.
void reply_created(Request request, fuse_entry_param entry, fuse_file_info& file,
                   bool existed = false) {
  const Result<> opened = begin_open(request, entry.ino, !existed, file);
  if (opened && existed) {
    request.server().open_files.note_create_of_existing(entry.ino);
    // A client may have written to it under a lease, which has only now ended.
    if (const Result<Stat> now = request.engine().get_attributes(entry.ino))
      entry.attr.st_size = static_cast<off_t>(now->size_bytes);
  }
  if (!opened) {
    request.reply(opened);
  } else if (fuse_reply_create(request.raw(), &entry, &file) != 0) {
    end_open(request, entry.ino, file);
  } else {
    return;
  }
  request.engine().forget(entry.ino);
}

// True only where the mode alone says yes.
bool is_plainly_allowed(Request request, const Stat& directory, const Stat& file, int flags) {
  const Creator caller = request.creator();  // In the pool's ids, even through an idmapped mount.
  const bool is_owner = caller.uid == file.uid;
  // The kernel may be set to refuse O_CREAT on others' files in sticky directories.
  if (!is_owner && ((directory.mode & S_ISVTX) != 0 || (flags & O_NOATIME) != 0)) return false;
  if (request.caller().credentials().can(CAP_DAC_OVERRIDE)) return true;
  if (!is_owner && file.has_xattrs) return false;
  unsigned wanted = (flags & O_ACCMODE) == O_WRONLY ? 0 : R_OK;
  if ((flags & O_ACCMODE) != O_RDONLY || (flags & O_TRUNC) != 0) wanted |= W_OK;
  const auto is_permitted_if = [&](bool is_in_group) {
    return is_permitted(
        {file.mode, file.uid, file.gid}, Acl(), caller.uid,
        [&](gid_t /*group*/) { return is_in_group; }, wanted);
  };
  // The caller's other groups cannot always be found out, so the answer must not depend on them.
  return is_permitted_if(true) && (caller.gid == file.gid || is_permitted_if(false));
}

// Opens what a client has put under a name since the kernel found it missing. The kernel takes the
// file for new, and so neither checks permissions nor truncates. In any case that is not plain,
// ESTALE has it look the name up again and open what it finds in the usual way.
Result<Stat> adopt(Request request, Ino directory, const Stat& file, int flags) {
  Volume& engine = request.engine();
  const Stat parent = PMFUSE_TRY(engine.get_attributes(directory));
  if (!S_ISREG(file.mode) || !is_plainly_allowed(request, parent, file, flags)) {
    return refuse(ESTALE);
  }
  PMFUSE_TRY(check_may_open(file.flags, flags));
  if ((flags & O_TRUNC) == 0) return file;
  const std::uint32_t set_id =
      request.caller().credentials().can(CAP_FSETID) ? 0 : set_id_bits_at_stake(request, file);
  return engine.set_attributes(file.ino, {.size_bytes = 0, .clear_mode_bits = set_id});
}

Result<Stat> create_or_adopt(Request request, Ino directory, const char* name, mode_t mode,
                             int flags, bool& existed) {
  Volume& engine = request.engine();
  for (int attempt = 0; attempt < kCreateAttemptsMax; ++attempt) {
    Result<Stat> made = engine.create(directory, name, mode, request.creator());
    if (request.has_found_space_after(made))
      made = engine.create(directory, name, mode, request.creator());
    if (made || made.error() != EEXIST || (flags & O_EXCL) != 0) return made;
    const Result<Stat> found = engine.lookup(directory, name);
    if (!found && found.error() == ENOENT) continue;
    if (!found) return found;
    existed = true;
    const Result<Stat> adopted = adopt(request, directory, *found, flags);
    if (!adopted) engine.forget(found->ino);
    return adopted;
  }
  return refuse(ESTALE);
}

void create_unnamed(Request request, Ino directory, mode_t mode, fuse_file_info& file) {
  const Result<Stat> made = request.with_space(
      [&] { return request.engine().create_unnamed(directory, mode, request.creator()); });
  if (!made) return request.reply_error(made.error());
  reply_created(request, request.entry_of(*made), file);
}

void create(Request request, Ino directory, const char* name, mode_t mode, fuse_file_info* file) {
  if (ReopenGrants::is_grant_directory(directory)) {
    const Result<Stat> held = request.server().reopen_grants.use(request.caller(), directory);
    if (!held) return request.reply_error(held.error());
    fuse_entry_param entry = request.entry_of(*held);
    entry.entry_timeout = 0;
    return reply_created(request, entry, *file, /*existed=*/true);
  }
  request.server().coffer_moves.note_destination(request.caller().pid, directory);
  if ((file->flags & O_TMPFILE) == O_TMPFILE)
    return create_unnamed(request, directory, mode, *file);
  bool existed = false;
  const Result<Stat> made = create_or_adopt(request, directory, name, mode, file->flags, existed);
  if (!made) return request.reply_error(made.error());
  request.server().leases.note_made(directory, name);
  reply_created(request, request.entry_of(*made), *file, existed);
}

}  // namespace

void add_open_handlers(fuse_lowlevel_ops& handlers) {
  handlers.open = handle<open_file>;
  handlers.release = handle<release_file>;
  handlers.create = handle<create>;
}

}  // namespace pmfuse
