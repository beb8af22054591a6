#include "fuse/early_reads.h"

#include <fcntl.h>

#include "fuse/open_handle.h"
#include "fuse/request.h"
#include "fuse/session/protocol.h"

namespace pmfuse {
namespace {

constexpr std::uint64_t kEarlyBytesMax = 128 << 10;  // The kernel's own readahead.
constexpr unsigned kStreakMin = 8;
// A read of cached pages sends no request, so every so often the thread must show itself again.
constexpr unsigned kStreakMax = 128;

}  // namespace

EarlyReads::EarlyReads(Volume& engine)
    : engine_(engine),
      pool_(engine.coffers().pool),
      words_(InodeBits::bytes_for(pool_.extent_limit() * kExtentBytes) / sizeof(std::uint64_t)) {}

void EarlyReads::note_open(Request request, Ino ino, fuse_file_info& file) {
  // Under a writeback cache the size is the kernel's, and what was written stays cached anyway.
  if (!kernel_stores_pages_safely() || !request.server().open_files.counts_opens() ||
      request.session().options().cache == CacheMode::kWriteback) {
    return;
  }
  if ((file.flags & (O_ACCMODE | O_DIRECT)) != O_RDONLY || !is_cached(file) ||
      file.keep_cache == 0 || cached_.has(pool_.offset_of(ino))) {
    return;
  }
  const Result<Stat> status = engine_.get_attributes(ino);
  if (!status || status->size_bytes == 0 || status->size_bytes > kEarlyBytesMax) return;
  if (is_likely_to_read(ino, request.caller().pid)) fill_cache(request, *status, file);
}

// Threads outside the daemon's pid namespace all have the number 0, and cannot be told apart.
bool EarlyReads::is_likely_to_read(Ino ino, pid_t thread) {
  const std::scoped_lock lock(mutex_);
  Reader& reader = readers_[thread % readers_.size()];
  if (reader.thread != thread || reader.awaited != 0 || thread == 0) reader = {thread};
  if (reader.streak == kStreakMax) reader.streak = kStreakMin - 1;
  if (reader.streak < kStreakMin) {
    reader.awaited = ino;
    return false;
  }
  ++reader.streak;
  return true;
}

// After a failure the kernel asks as usual, and then gets the error.
void EarlyReads::fill_cache(Request request, const Stat& before, fuse_file_info& file) {
  const Ino ino = before.ino;
  OpenFiles& opens = request.server().open_files;
  if (!opens.try_hold_others_back(ino)) return;
  const auto store = [&](std::span<const iovec> content) {
    request.session().store_pages(ino, content);
  };
  std::ignore = engine_.read_in_place(ino, 0, kEarlyBytesMax, store, (file.flags & O_NOATIME) != 0);
  opens.let_others_in(ino);
  cached_.set(pool_.offset_of(ino), true);
  if (engine_.get_attributes(ino).value_or(before).access_time != before.access_time)
    file.fh |= kOldAccessTimeHandle;
}

void EarlyReads::note_read(Ino ino, pid_t thread) {
  const Offset inode = pool_.offset_of(ino);
  if (cached_.has(inode)) return;
  cached_.set(inode, true);
  const std::scoped_lock lock(mutex_);
  Reader& reader = readers_[thread % readers_.size()];
  if (reader.thread == thread && reader.awaited == ino) reader = {thread, 0, reader.streak + 1};
}

void EarlyReads::note_uncached(Ino ino) {
  const Offset inode = pool_.offset_of(ino);
  if (cached_.has(inode)) cached_.set(inode, false);
}

}  // namespace pmfuse
