// Reading content, and looking for holes.

#include "fuse/request.h"

namespace pmfuse {
namespace {

void read_link(Request request, Ino ino) {
  const Result<std::string> target = request.engine().read_link(ino);
  if (!target) return request.reply_error(target.error());
  fuse_reply_readlink(request.raw(), target->c_str());
}

// The kernel copies straight out of the pool, while the engine keeps those pages from reuse.
void reply_with_content(Request request, Ino ino, std::size_t bytes, off_t offset, int flags) {
  bool replied = false;
  const auto send = [&](std::span<const iovec> pieces) {
    replied = true;
    if (pieces.size() == 1) {  // Saves libfuse an allocation.
      fuse_reply_buf(request.raw(), static_cast<const char*>(pieces[0].iov_base),
                     pieces[0].iov_len);
    } else {
      fuse_reply_iov(request.raw(), pieces.data(), static_cast<int>(pieces.size()));
    }
  };
  const Result<> done =
      request.engine().read_in_place(ino, offset, bytes, send, (flags & O_NOATIME) != 0);
  if (!replied) request.reply(done);
}

void read_file(Request request, Ino ino, std::size_t bytes, off_t offset, fuse_file_info* file) {
  Server& server = request.server();
  const auto serve = [&] { reply_with_content(request, ino, bytes, offset, file->flags); };
  Result<> ready;
  FullPoolReads::Lack lack = FullPoolReads::kHoles;
  const FileRange range{static_cast<std::uint64_t>(offset), offset + bytes};
  if (uses_page_cache(*file)) {
    if (server.open_files.breaks_promise(ino, *file)) return request.reply_error(EIO);
    request.session().page_drops().note_read(ino, range.begin, range.end);
    server.sharing_windows.note_cached(ino, range);
    server.early_reads.note_read(ino, request.caller().pid);
    ready = server.writable_files.reserve(request.session(), ino, range, file->flags,
                                          request.caller().pid);
    if (ready) {
      ready = server.copy_space.set_aside(request.session(), ino, range);
      lack = FullPoolReads::kCopies;
    }
  }
  if (ready) {
    Session& session = request.session();
    const bool is_second_copy = uses_page_cache(*file) && server.open_files.bypasses_cache(ino);
    serve();
    if (is_second_copy) server.mappings.drop_soon(session, ino, range);
    return;
  }
  if (!is_out_of_space(ready.error()) && ready.error() != EROFS) return request.reply(ready);
  server.full_pool_reads.answer(request, ino, range, file->flags, ready.error(), lack, serve);
}

// The hole at `offset`, up to the next data or the end. It is empty if there is data there.
FileRange hole_at(Volume& engine, Ino ino, std::uint64_t offset) {
  return {offset, engine.seek(ino, offset, SEEK_DATA).value_or(kWholeFile.end)};
}

// A store through a mapping may lie in what the engine takes for a hole, but only in a page that
// has space. While the file is mapped all those count as data. Otherwise each hole that the answer
// rests on is written back first, since the mapping may have just ended.
Result<std::uint64_t> seek_with_stores(Request request, Ino ino, std::uint64_t offset, int whence) {
  Volume& engine = request.engine();
  WritableFiles& files = request.server().writable_files;
  if (!files.contains(ino)) return engine.seek(ino, offset, whence);
  if (!files.is_safe_to_drop(request.session(), ino))
    return engine.seek(ino, offset, whence, /*reserved_is_data=*/true);
  while (true) {
    if (whence == SEEK_HOLE) offset = PMFUSE_TRY(engine.seek(ino, offset, SEEK_HOLE));
    PMFUSE_TRY(files.drop(request.session(), ino, hole_at(engine, ino, offset)));
    if (whence == SEEK_DATA) return engine.seek(ino, offset, SEEK_DATA);
    if (engine.seek(ino, offset, SEEK_DATA) != offset) return offset;
  }
}

void seek(Request request, Ino ino, off_t offset, int whence, fuse_file_info* /*file*/) {
  // Only the kernel knows the size under a writeback cache. After ENOSYS it reports no holes.
  if (request.session().options().cache == CacheMode::kWriteback)
    return request.reply_error(ENOSYS);
  const Result<std::uint64_t> found = seek_with_stores(request, ino, offset, whence);
  if (!found) return request.reply_error(found.error());
  fuse_reply_lseek(request.raw(), static_cast<off_t>(*found));
}

}  // namespace

void add_read_handlers(fuse_lowlevel_ops& handlers) {
  handlers.readlink = handle<read_link>;
  handlers.read = handle<read_file>;
  handlers.lseek = handle<seek>;
}

}  // namespace pmfuse
