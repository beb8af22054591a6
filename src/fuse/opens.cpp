// Opening, creating and closing. Only a file in a direct coffer has any state (shared_opens.h).

#include "fuse/request.h"
#include "fuse/set_id.h"

namespace pmfuse {
namespace {

// A client would have to make and remove a name this often in the course of one create.
constexpr int kCreateAttemptsMax = 100;

Result<> begin_open(Request request, Ino ino, bool is_shared, fuse_file_info& file) {
  if (is_shared) return request.server().shared_opens.open(request.session(), ino, file);
  request.session().set_open_flags(file);
  return {};
}

// Also for an open whose reply did not get there, as no RELEASE will come.
void end_open(Request request, Ino ino, const fuse_file_info& file) {
  if (!SharedOpens::is_shared(file)) return;
  request.server().shared_opens.close(request.session(), ino, file);
}

void open_file(Request request, Ino ino, fuse_file_info* file) {
  const Result<> opened = begin_open(request, ino, request.engine().is_shared(ino), *file);
  if (!opened) return request.reply(opened);
  if (fuse_reply_open(request.raw(), file) != 0) end_open(request, ino, *file);
}

void release_file(Request request, Ino ino, fuse_file_info* file) {
  end_open(request, ino, *file);
  request.reply_error(0);
}

void open_directory(Request request, Ino ino, fuse_file_info* directory) {
  if (!request.engine().is_shared(ino)) request.session().set_opendir_flags(*directory);
  fuse_reply_open(request.raw(), directory);
}

// Hands the inode's reference to the kernel, or back.
void reply_created(Request request, const fuse_entry_param& entry, bool is_shared,
                   fuse_file_info& file) {
  if (const Result<> opened = begin_open(request, entry.ino, is_shared, file); !opened) {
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
  const bool is_owner = request.caller().uid == file.uid;
  // The kernel may be set to refuse O_CREAT on others' files in sticky directories.
  if (!is_owner && ((directory.mode & S_ISVTX) != 0 || (flags & O_NOATIME) != 0)) return false;
  if (request.is_from_root()) return true;
  if (!is_owner && file.has_xattrs) return false;
  std::uint32_t wanted = (flags & O_ACCMODE) == O_WRONLY ? 0 : S_IROTH;
  if ((flags & O_ACCMODE) != O_RDONLY || (flags & O_TRUNC) != 0) wanted |= S_IWOTH;
  // Whether the caller is in the group cannot always be told, so both sets of bits must do.
  const std::uint32_t granted = is_owner                           ? file.mode >> 6
                                : request.caller().gid == file.gid ? file.mode >> 3
                                                                   : file.mode >> 3 & file.mode;
  return (granted & wanted) == wanted;
}

// Opens what a client has put under a name since the kernel found it missing. The kernel takes the
// file for new, and so neither checks permissions nor truncates. In any case that is not plain,
// ESTALE has it look the name up again and open what it finds in the usual way.
Result<Stat> adopt(Request request, Ino directory, const Stat& file, int flags) {
  Engine& engine = request.engine();
  const Stat parent = PMFUSE_TRY(engine.get_attributes(directory));
  if (!S_ISREG(file.mode) || !is_plainly_allowed(request, parent, file, flags)) {
    return refuse(ESTALE);
  }
  if ((flags & O_TRUNC) == 0) return file;
  const std::uint32_t set_id = request.is_from_root() ? 0 : set_id_bits_at_stake(request, file);
  return engine.set_attributes(file.ino, {.size_bytes = 0, .clear_mode_bits = set_id});
}

Result<Stat> create_or_adopt(Request request, Ino directory, const char* name, mode_t mode,
                             int flags) {
  Engine& engine = request.engine();
  for (int attempt = 0; attempt < kCreateAttemptsMax; ++attempt) {
    const Result<Stat> made =
        request.with_space([&] { return engine.create(directory, name, mode, request.creator()); });
    if (made || made.error() != EEXIST || (flags & O_EXCL) != 0) return made;
    const Result<Stat> found = engine.lookup(directory, name);
    if (!found && found.error() == ENOENT) continue;
    if (!found) return found;
    const Result<Stat> adopted = adopt(request, directory, *found, flags);
    if (!adopted) engine.forget(found->ino);
    return adopted;
  }
  return refuse(ESTALE);
}

void create(Request request, Ino directory, const char* name, mode_t mode, fuse_file_info* file) {
  const Result<Stat> made = create_or_adopt(request, directory, name, mode, file->flags);
  if (!made) return request.reply_error(made.error());
  reply_created(request, request.named_entry(directory, name, *made), made->is_shared, *file);
}

#if FUSE_VERSION >= FUSE_MAKE_VERSION(3, 17)
void create_unnamed(Request request, Ino directory, mode_t mode, fuse_file_info* file) {
  Result<Stat> made = request.with_space(
      [&] { return request.engine().create_unnamed(directory, mode, request.creator()); });
  if (!made) return request.reply_error(made.error());
  made->link_count = 1;  // The kernel takes one link off as it opens the file.
  reply_created(request, entry_of(*made), made->is_shared, *file);
}
#endif

}  // namespace

void add_open_handlers(fuse_lowlevel_ops& handlers) {
  handlers.open = handle<open_file>;
  handlers.release = handle<release_file>;
  handlers.opendir = handle<open_directory>;
  handlers.create = handle<create>;
#if FUSE_VERSION >= FUSE_MAKE_VERSION(3, 17)
  handlers.tmpfile = handle<create_unnamed>;
#endif
}

}  // namespace pmfuse
