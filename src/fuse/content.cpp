// Reading, writing and syncing. The kernel has already turned O_TRUNC into a SETATTR and O_APPEND
// into an offset, which is right except in a direct coffer. O_DIRECT needs nothing of the daemon,
// which has no cache to bypass.

#include "fuse/request.h"
#include "fuse/set_id.h"

namespace pmfuse {
namespace {

// A copy keeps the destination locked and its caller unkillable, so a long one is cut short.
constexpr std::size_t kCopyBytesMax = 1 << 30;

void read_link(Request request, Ino ino) {
  const Result<std::string> target = request.engine().read_link(ino);
  if (!target) return request.reply_error(target.error());
  fuse_reply_readlink(request.raw(), target->c_str());
}

// The kernel copies straight out of the pool, while the engine keeps those pages from reuse.
void read_file(Request request, Ino ino, std::size_t bytes, off_t offset, fuse_file_info* file) {
  // Only a read that bypasses the page cache names its caller's locks.
  if (SharedOpens::is_shared(*file) && file->lock_owner == 0) {
    const Result<> counted = request.server().shared_opens.count_as_cached(ino, *file);
    if (!counted) return request.reply(counted);
  }
  bool replied = false;
  const auto reply = [&](std::span<const iovec> pieces) {
    replied = true;
    if (pieces.size() == 1) {  // Saves libfuse an allocation.
      fuse_reply_buf(request.raw(), static_cast<const char*>(pieces[0].iov_base),
                     pieces[0].iov_len);
    } else {
      fuse_reply_iov(request.raw(), pieces.data(), static_cast<int>(pieces.size()));
    }
  };
  const Result<> done =
      request.engine().read_in_place(ino, offset, bytes, reply, (file->flags & O_NOATIME) != 0);
  if (!replied) request.reply(done);
}

// Pages that were dirtied in the kernel some time ago, by nobody in particular. A short write would
// pass for a whole one, so it goes on until the engine says what is wrong.
Result<std::size_t> write_back(Request request, Ino ino, off_t offset,
                               std::span<const std::byte> data) {
  ++request.server().writebacks;
  // With a writeback cache the kernel sends the time of the write() itself, perhaps ahead of the
  // data.
  const bool keep_times = request.session().options().cache == CacheMode::kWriteback;
  std::size_t done = 0;
  while (done < data.size()) {
    done += PMFUSE_TRY(request.with_space([&] {
      return request.engine().write(ino, offset + done, data.subspan(done), keep_times);
    }));
  }
  request.session().expire_attributes(ino);  // The block count has changed.
  return done;
}

Result<std::size_t> write_through(Request request, Ino ino, off_t offset,
                                  std::span<const std::byte> data, int open_flags) {
  PMFUSE_TRY(clear_set_id_for_write(request, ino));
  const std::size_t written =
      PMFUSE_TRY(request.with_space([&] { return request.engine().write(ino, offset, data); }));
  // In the other modes the kernel follows a synchronous write with an FSYNC. O_SYNC has this bit.
  if ((open_flags & O_DSYNC) != 0 && request.session().options().cache == CacheMode::kNone) {
    PMFUSE_TRY(request.engine().fsync(ino));
  }
  return written;
}

// Returns where the data went. A direct coffer is sync, so O_DSYNC needs nothing more.
Result<Appended> store_shared(Request request, Ino ino, std::uint64_t offset,
                              std::span<const std::byte> data, const fuse_file_info& file) {
  if (!SharedOpens::is_direct_io(file) && (file.flags & O_DIRECT) == 0) {
    PMFUSE_TRY(request.server().shared_opens.count_as_cached(ino, file));
  }
  PMFUSE_TRY(clear_set_id_for_write(request, ino));
  return request.with_space([&]() -> Result<Appended> {
    if ((file.flags & O_APPEND) != 0) return request.engine().append(ino, data);
    return Appended{offset, PMFUSE_TRY(request.engine().write(ino, offset, data))};
  });
}

void write_shared(Request request, Ino ino, std::uint64_t offset, std::span<const std::byte> data,
                  const fuse_file_info& file) {
  SharedOpens& opens = request.server().shared_opens;
  // A write of part of a page leaves nothing in the cache, unless the page was there.
  const bool may_cache_data = data.size() >= kPageBytes || opens.may_have_pages(ino);
  const Result<Appended> stored = store_shared(request, ino, offset, data, file);
  if (!stored) return request.reply_error(stored.error());
  const auto first = static_cast<off_t>(std::min(offset, stored->offset));
  const bool is_misplaced = stored->offset != offset;
  if (SharedOpens::is_direct_io(file)) {
    // Another open may have these pages, and older kernels leave them as they are.
    if (opens.may_have_pages(ino)) {
      request.session().drop_pages(ino, first,
                                   is_misplaced ? 0 : static_cast<off_t>(stored->bytes));
    }
    request.reply_written(stored->bytes);
  } else {
    request.reply_written(stored->bytes);
    // The kernel has put the data where it took the end to be, in pages that were locked till now.
    if (is_misplaced && may_cache_data) request.session().drop_pages(ino, first);
  }
}

void write_file(Request request, Ino ino, const char* from, std::size_t bytes, off_t offset,
                fuse_file_info* file) {
  const auto data = std::as_bytes(std::span(from, bytes));
  if (SharedOpens::is_shared(*file) && file->writepage == 0) {
    return write_shared(request, ino, offset, data, *file);
  }
  request.reply_written(file->writepage != 0
                            ? write_back(request, ino, offset, data)
                            : write_through(request, ino, offset, data, file->flags));
}

void copy_range(Request request, Ino from, off_t from_offset, fuse_file_info* /*from_file*/, Ino to,
                off_t to_offset, fuse_file_info* /*to_file*/, std::size_t bytes, int /*flags*/) {
  request.reply_written(clear_set_id_for_write(request, to).and_then([&] {
    return request.with_space([&] {
      return request.engine().copy_range(from, from_offset, to, to_offset,
                                         std::min(bytes, kCopyBytesMax));
    });
  }));
}

void allocate(Request request, Ino ino, int mode, off_t offset, off_t bytes,
              fuse_file_info* /*file*/) {
  request.reply(clear_set_id_for_write(request, ino).and_then([&] {
    return request.with_space([&] { return request.engine().allocate(ino, mode, offset, bytes); });
  }));
}

void seek(Request request, Ino ino, off_t offset, int whence, fuse_file_info* /*file*/) {
  // Data that is still in the kernel would pass for a hole. After ENOSYS it reports no holes.
  if (request.session().options().cache == CacheMode::kWriteback)
    return request.reply_error(ENOSYS);
  const Result<std::uint64_t> found = request.engine().seek(ino, offset, whence);
  if (!found) return request.reply_error(found.error());
  fuse_reply_lseek(request.raw(), static_cast<off_t>(*found));
}

void sync_inode(Request request, Ino ino, int /*data_only*/, fuse_file_info* /*file*/) {
  request.reply(request.engine().fsync(ino));
}

}  // namespace

void add_content_handlers(fuse_lowlevel_ops& handlers) {
  handlers.readlink = handle<read_link>;
  handlers.read = handle<read_file>;
  handlers.write = handle<write_file>;
  handlers.copy_file_range = handle<copy_range>;
  handlers.fallocate = handle<allocate>;
  handlers.lseek = handle<seek>;
  handlers.fsync = handle<sync_inode>;
  handlers.fsyncdir = handle<sync_inode>;
}

}  // namespace pmfuse
