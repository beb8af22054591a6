// Changing content, and syncing. The kernel has already turned O_TRUNC into a SETATTR and O_APPEND
// into an offset. O_DIRECT needs nothing of the daemon, which has no cache to bypass.
//
// The kernel takes a call that failed to have changed nothing, and its cache to hold what it sent.
// Wherever either is untrue, the handler puts it right before the caller can look.

#include <sys/syscall.h>

#include "core/fs/flags.h"
#include "fuse/callers.h"
#include "fuse/flags.h"
#include "fuse/request.h"
#include "fuse/set_id.h"

namespace pmfuse {
namespace {

// A copy keeps the destination locked and its caller unkillable, so a long one is cut short.
constexpr std::size_t kCopyBytesMax = 1 << 30;

// The fault of a store makes its page dirty, even if the thread is paused before it has stored.
bool is_in_pool_already(Volume& engine, Ino ino, std::uint64_t offset,
                        std::span<const std::byte> data) {
  std::vector<std::byte> present(data.size());
  return engine.read(ino, offset, present, /*keep_times=*/true) == data.size() &&
         std::ranges::equal(present, data);
}

// Pages that were dirtied in the kernel some time ago, by nobody in particular. A short write would
// pass for a whole one, so it goes on until the engine says what is wrong.
void write_dirty_pages(Request request, Ino ino, FileRange range, std::span<const std::byte> data,
                       const fuse_file_info& file) {
  Server& server = request.server();
  Session& session = request.session();
  const StoreLog::Disturbance disturbance(server.store_log, ino, 0);
  ++server.writebacks;
  server.sharing_windows.note_cached(ino, range);  // It may wait, so a snapshot is told first.
  // With a writeback cache the kernel sends the time of the write() itself, perhaps ahead of the
  // data.
  const bool keep_times = session.options().cache == CacheMode::kWriteback;
  std::size_t done = 0;
  const Result<> allowed = check_pages_append(request, ino, file, range.begin, data);
  int error = allowed ? 0 : allowed.error();
  // Only a broken promise (open_files.h) can have dirtied them, and they would undo direct stores.
  if (server.mappings.contains(ino)) error = EIO;
  while (done < data.size() && error == 0) {
    const Result<std::size_t> written = request.with_space([&] {
      return server.copy_space.write(ino, range.begin + done, data.subspan(done), keep_times);
    });
    done += written.value_or(0);
    if (written) continue;
    const auto page = data.subspan(done, std::min<std::size_t>(kPageBytes, data.size() - done));
    if (is_out_of_space(written.error()) &&
        server.full_pool_reads.is_cached_briefly(ino, range.begin + done) &&
        is_in_pool_already(server.engine, ino, range.begin + done, page)) {
      done += page.size();
    } else {
      error = written.error();
    }
  }
  server.writable_files.note_writeback(session, ino, range, done, error);
  session.expire_attributes(ino);  // The block count has changed.
  if (error == 0) {
    return request.reply_written(
        server.writable_files.check_drop(session, ino, range).map([&] { return done; }));
  }

  server.full_pool_reads.signal_writers(request, ino, {range.begin + done, range.end}, error);
  request.reply_error(error);
  // The kernel now takes the pages for clean, and would go on showing them.
  session.write_back(ino, range.begin + done, range.end);
}

// Returns where the data went.
Result<Appended> write_to_engine(Request request, Ino ino, std::uint64_t offset,
                                 std::span<const std::byte> data, const fuse_file_info& file) {
  Volume& engine = request.engine();
  if (request.server().writable_files.is_stopping()) return refuse(ENOTCONN);
  if (is_memory_short()) return refuse(ENOMEM);
  PMFUSE_TRY(clear_set_id_for_write(request, ino));
  // An offset short of the size is RWF_NOAPPEND, unless the kernel may have the size wrong.
  if ((file.flags & O_APPEND) != 0 && (request.server().leases.is_size_in_doubt(ino) ||
                                       request.server().open_files.is_size_in_doubt(ino))) {
    offset = PMFUSE_TRY(engine.get_attributes(ino)).size_bytes;
  }
  PMFUSE_TRY(check_write_appends(request, ino, file, offset));
  const std::size_t written = PMFUSE_TRY(
      request.with_space([&] { return request.server().copy_space.write(ino, offset, data); }));
  // For a cached open the kernel follows a synchronous write with an FSYNC. O_SYNC has this bit.
  if ((file.flags & O_DSYNC) != 0 && !is_cached(file)) PMFUSE_TRY(engine.fsync(ino));
  return Appended{offset, written};
}

// The kernel copies a write into its cache before it sends it, and leaves it there whatever the
// answer. It may keep the last page locked until then, so another thread drops the pages, and the
// answer goes once that thread has finished or is waiting.
void drop_pages_and_reply(Request request, Ino ino, FileRange stale,
                          const Result<std::size_t>& written) {
  Session& session = request.session();
  const auto dropper = std::make_shared<std::atomic<pid_t>>(0);
  const std::shared_future<void> work =
      request.server().helpers.start([&session, ino, stale, dropper] {
        *dropper = gettid();
        session.write_back(ino, stale.begin, stale.end);
      });
  const auto is_waiting = [&] {
    if (*dropper == 0) return false;
    const ThreadState state = state_of_thread(*dropper);
    return state.kind == ThreadState::kUnknown || state.system_call == SYS_writev;
  };
  while (work.valid() && !ends_within(work, std::chrono::microseconds(50)) && !is_waiting()) {
  }
  // A drop that has ended by now cannot race with the next write.
  if (work.valid() && ends_within(work, {})) session.page_drops().forget(ino);
  request.reply_written(written);
  if (!work.valid()) session.write_back(ino, stale.begin, stale.end);
}

void write_file(Request request, Ino ino, const char* from, std::size_t bytes, off_t offset,
                fuse_file_info* file) {
  const auto data = std::as_bytes(std::span(from, bytes));
  const FileRange sent{static_cast<std::uint64_t>(offset), offset + bytes};
  if (file->writepage != 0) return write_dirty_pages(request, ino, sent, data, *file);

  request.server().early_reads.note_uncached(ino);
  if (uses_page_cache(*file)) request.server().sharing_windows.note_cached(ino, sent);
  request.server().store_log.begin_write(ino, file->fh, request.caller().pid, sent);
  const Result<Appended> stored = write_to_engine(request, ino, sent.begin, data, *file);
  request.server().store_log.end_write(file->fh, sent);
  const Result<std::size_t> written = stored.map(&Appended::bytes);
  if (!uses_page_cache(*file)) {
    // After a failure the kernel may cut the file back to the size that it knows.
    if (written != bytes) request.server().leases.end_and_tell_size(request.session(), ino);
    return request.reply_written(written);
  }
  const std::uint64_t at = stored ? stored->offset : sent.begin;
  const std::uint64_t end = at + written.value_or(0);
  if (request.session().page_drops().was_overtaken(ino, sent.begin, sent.end) || at != sent.begin) {
    drop_pages_and_reply(
        request, ino,
        {std::min<std::uint64_t>(at, sent.begin), std::max<std::uint64_t>(end, sent.end)}, written);
  } else if (end != sent.end) {
    drop_pages_and_reply(request, ino, {end, sent.end}, written);
  } else {
    request.reply_written(written);
  }
}

// The kernel follows neither a copy nor an allocation with an FSYNC.
Result<> sync_if_asked(Request request, Ino ino, const fuse_file_info& file) {
  return is_sync(file) ? request.engine().fsync(ino) : Result<>();
}

Result<std::size_t> copy(Request request, Ino from, off_t from_offset, Ino to, off_t to_offset,
                         const fuse_file_info& to_file, std::size_t bytes) {
  request.server().leases.end(to);  // The request is addressed to the other file.
  PMFUSE_TRY(check_write_appends(request, to, to_file, to_offset));
  PMFUSE_TRY(clear_set_id_for_write(request, to));
  const std::size_t copied = PMFUSE_TRY(request.with_space([&] {
    return request.server().sharing_windows.copy_range(request.session(), from, from_offset, to,
                                                       to_offset, std::min(bytes, kCopyBytesMax));
  }));
  PMFUSE_TRY(sync_if_asked(request, to, to_file));
  return copied;
}

void copy_range(Request request, Ino from, off_t from_offset, fuse_file_info* /*from_file*/, Ino to,
                off_t to_offset, fuse_file_info* to_file, std::size_t bytes, int /*flags*/) {
  request.reply_written(copy(request, from, from_offset, to, to_offset, *to_file, bytes));
}

// The space comes first, so that running out of it changes neither the size nor any byte.
Result<> allocate_space_first(Volume& engine, Ino ino, int mode, FileRange range) {
  const std::uint64_t bytes = range.end - range.begin;
  const Stat file = PMFUSE_TRY(engine.get_attributes(ino));
  PMFUSE_TRY(check_may_allocate(file.flags, mode));
  PMFUSE_TRY(engine.allocate(ino, FALLOC_FL_KEEP_SIZE, range.begin, bytes));
  if ((mode & FALLOC_FL_ZERO_RANGE) != 0) return engine.allocate(ino, mode, range.begin, bytes);
  return (mode & FALLOC_FL_KEEP_SIZE) != 0 ? Result<>()
                                           : engine.allocate(ino, mode, range.end - 1, 1);
}

Result<> allocate(Request request, Ino ino, int mode, FileRange range) {
  Volume& engine = request.engine();
  PMFUSE_TRY(clear_set_id_for_write(request, ino));
  if ((mode & FALLOC_FL_PUNCH_HOLE) != 0) {
    // Part of a shared page is zeroed in a copy.
    PMFUSE_TRY(request.with_space(
        [&] { return engine.allocate(ino, mode, range.begin, range.end - range.begin); }));
    // A hole that reaches the size takes the last page too, which the kernel would keep.
    const std::uint64_t size = PMFUSE_TRY(engine.get_attributes(ino)).size_bytes;
    const std::uint64_t last_page = size / kPageBytes * kPageBytes;
    if (range.begin <= last_page && range.end >= size &&
        request.server().writable_files.contains(ino))
      request.session().write_back(ino, last_page, size);
    return {};
  }
  return request.with_space([&] { return allocate_space_first(engine, ino, mode, range); });
}

void allocate_range(Request request, Ino ino, int mode, off_t offset, off_t bytes,
                    fuse_file_info* file) {
  const auto begin = static_cast<std::uint64_t>(offset);
  const Result<> done = allocate(request, ino, mode, {begin, begin + bytes}).and_then([&] {
    return sync_if_asked(request, ino, *file);
  });
  if (!done) request.session().expire_attributes(ino);  // It keeps the blocks that it got.
  request.reply(done);
}

void sync_directory(Request request, Ino ino, int /*data_only*/, fuse_file_info* /*file*/) {
  if (request.server().medium.is_paged()) Workers::note_wait();
  request.reply(request.engine().fsync(ino));
}

void sync_file(Request request, Ino ino, int /*data_only*/, fuse_file_info* /*file*/) {
  if (request.server().medium.is_paged()) Workers::note_wait();
  request.server().naming_order.note_fsync(ino);
  Volume& engine = request.engine();
  request.reply(flush_mappings(engine, ino).and_then([&] { return engine.fsync(ino); }));
}

}  // namespace

void add_write_handlers(fuse_lowlevel_ops& handlers) {
  handlers.write = handle<write_file>;
  handlers.copy_file_range = handle<copy_range>;
  handlers.fallocate = handle<allocate_range>;
  handlers.fsync = handle<sync_file>;
  handlers.fsyncdir = handle<sync_directory>;
}

}  // namespace pmfuse
