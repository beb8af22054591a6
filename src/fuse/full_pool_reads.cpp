#include "fuse/full_pool_reads.h"

#include <sys/syscall.h>

#include <csignal>
#include <cstring>
#include <optional>
#include <thread>

#include "base/log.h"
#include "fuse/callers.h"
#include "fuse/request.h"
#include "volume/shared_pages.h"

namespace pmfuse {
namespace {

using namespace std::chrono_literals;

constexpr auto kTimeToCopy = 200us;  // For the reader, before its pages are dropped.
constexpr auto kMappingsWaitMax = 1s;
constexpr auto kSleepWaitMax = 500ms;
constexpr auto kReadaheadSleepWaitMax = 1ms;  // Its caller need not sleep at all.

using Mappings = std::optional<std::vector<WritableMapping>>;

// Those that show part of the range.
Mappings mappings_of(Request request, pid_t thread, Ino ino, FileRange range) {
  const auto found = std::make_shared<Mappings>();
  const std::shared_future<void> work =
      request.server().helpers.start([=, device = request.session().device_number()] {
        *found = writable_mappings(thread, device, ino);
      });
  if (!work.valid() || !ends_within(work, kMappingsWaitMax) || !*found) return std::nullopt;
  std::erase_if(**found, [&](const WritableMapping& one) { return !overlap(one.range, range); });
  return *found;
}

// The kernel does not say whether a fault is a load or a store, and a page that it has mapped for a
// load takes stores with no further request. So both count, as on tmpfs.
bool may_be_storing(pid_t thread, const std::vector<WritableMapping>& mappings, bool is_readahead) {
  if (mappings.empty()) return false;
  // A thread that needs this page is about to sleep until it comes.
  const ThreadState state = state_once_asleep(thread, is_readahead ? 0ms : kSleepWaitMax);
  if (state.kind != ThreadState::kInSystemCall) return true;
  // Other calls name their buffers in memory, and one with O_DIRECT would fill a dropped page.
  const bool is_plain_read = state.system_call == SYS_read || state.system_call == SYS_pread64;
  if (!is_plain_read && has_direct_descriptor(thread)) return true;
  // Such as read(2) into the mapping, whose buffer is its second argument. That gives EFAULT.
  return std::ranges::any_of(mappings, [&](const WritableMapping& one) {
    return state.arguments[1] - one.address < one.range.end - one.range.begin;
  });
}

// A writeback cache reads a page before it writes part of it.
bool is_for_a_write(pid_t thread, Ino ino, int flags) {
  if ((flags & O_ACCMODE) != O_RDWR) return (flags & O_ACCMODE) == O_WRONLY;
  constexpr long kWrites[] = {SYS_write, SYS_pwrite64, SYS_writev, SYS_pwritev, SYS_pwritev2};
  const ThreadState state = state_once_asleep(thread, kSleepWaitMax);
  return state.kind == ThreadState::kInSystemCall &&
         std::ranges::count(kWrites, state.system_call) != 0 &&
         inode_of_descriptor(thread, static_cast<int>(state.arguments[0])) == ino;
}

// When readahead fails, the kernel asks again for the one page that it needs.
bool is_readahead_of(FileRange range) {
  return range.end - range.begin > static_cast<std::uint64_t>(getpagesize());
}

}  // namespace

void FullPoolReads::answer(Request request, Ino ino, FileRange range, int flags, int error,
                           Lack lack, absl::FunctionRef<void()> serve) {
  WritableFiles& files = request.server().writable_files;
  const pid_t reader = request.caller().pid;
  const bool is_readahead = is_readahead_of(range);
  CopySpace& copy_space = request.server().copy_space;
  if (error != EROFS && is_readahead && (files.has_reservations() || !copy_space.is_empty()))
    return request.reply_error(error);
  // Space may come back from what is set aside, or from a removed file whose FORGET is late.
  if (error != EROFS && !is_readahead) {
    const auto make_ready = [&]() -> Result<> {
      request.server().sharing_windows.note_cached(ino, range);
      PMFUSE_TRY(files.reserve(request.session(), ino, range, flags, reader));
      return copy_space.set_aside(request.session(), ino, range);
    };
    if (request.with_space(make_ready)) return serve();
  }

  const bool has_writeback_cache = request.session().options().cache == CacheMode::kWriteback;
  if (has_writeback_cache && !is_readahead && is_for_a_write(reader, ino, flags))
    return request.reply_error(error);

  if ((flags & O_ACCMODE) == O_RDWR) {
    const Mappings mappings = mappings_of(request, reader, ino, range);
    // Someone out of sight may be refused a hole, but not the file's data.
    if (mappings ? may_be_storing(reader, *mappings, is_readahead) : lack == kHoles) {
      if (!is_readahead) note_refusal(ino, range, reader, error);
      return request.reply_error(error);
    }
  }
  if (error == EROFS) return serve_briefly(request, {ino, range}, serve);
  serve_under_hold(request, {ino, range}, flags, error);
}

void FullPoolReads::serve_under_hold(Request request, Unreserved pages, int flags, int error) {
  const auto [ino, range] = pages;
  const pid_t reader = request.caller().pid;
  const bool is_readahead = is_readahead_of(range);
  // The content comes first, since a direct client may be paused with a lock that it needs.
  std::vector<std::byte> content(range.end - range.begin);
  const Result<std::size_t> bytes =
      request.engine().read(ino, range.begin, content, (flags & O_NOATIME) != 0);
  if (!bytes) return request.reply_error(bytes.error());
  const bool is_load =
      state_once_asleep(reader, is_readahead ? kReadaheadSleepWaitMax : kSleepWaitMax).kind ==
      ThreadState::kInPageFault;
  // This comes before the hold, because a fault that is paused starts afresh and forgets its error.
  if (const Mappings own = is_load ? mappings_of(request, reader, ino, range) : Mappings();
      own && !own->empty()) {
    if (!is_readahead) note_refusal(ino, range, reader, error);
    return request.reply_error(error);
  }

  StorerHolds::Hold hold(holds_, request, ino, range);
  if (!hold.failure().empty()) {
    if (last_logged_.exchange(ino) != ino) {
      log(LogLevel::kWarning,
          "cannot read inode {} at byte {}: a store to that page would find no space, and the "
          "daemon cannot pause {}; free some space, or close the file",
          ino, range.begin, hold.failure());
    }
    return request.reply_error(error);
  }
  // Only readahead can reach past the turn's range, for which another thread may be loading.
  if (range.begin < hold.range().begin || range.end > hold.range().end)
    return request.reply_error(error);
  // A load gets its bytes only after the fault has ended, so that thread must run.
  const Mappings mappings = is_load ? mappings_of(request, reader, ino, hold.range()) : Mappings();
  serve_briefly(request, pages, [&] {
    fuse_reply_buf(request.raw(), reinterpret_cast<const char*>(content.data()), *bytes);
    if (mappings && mappings->empty()) hold.let_load(reader);
  });
}

void FullPoolReads::note_refusal(Ino ino, FileRange range, pid_t thread, int error) {
  ++refused_faults_;
  if (last_logged_.exchange(ino) == ino) return;
  if (thread == 0) {
    log(LogLevel::kWarning,
        "a process in another pid namespace cannot have the hole of inode {} at byte {}, which it "
        "could store to: {}",
        ino, range.begin, std::strerror(error));
  } else {
    log(LogLevel::kWarning, "process {} cannot store to its mapping of inode {} at byte {}: {}",
        thread, ino, range.begin, std::strerror(error));
  }
}

void FullPoolReads::serve_briefly(Request request, Unreserved pages,
                                  absl::FunctionRef<void()> serve) {
  std::unique_lock lock(mutex_);
  const auto listed = cached_.insert(cached_.end(), pages);
  lock.unlock();
  serve();
  request.session().workers().expect_to_block();
  std::this_thread::sleep_for(kTimeToCopy);
  request.session().write_back(pages.ino, pages.range.begin, pages.range.end);
  lock.lock();
  cached_.erase(listed);
}

bool FullPoolReads::is_cached_briefly(Ino ino, std::uint64_t offset) {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(cached_, [&](const Unreserved& pages) {
    return pages.ino == ino && overlap(pages.range, FileRange{offset, offset + 1});
  });
}

// A writer that is in munmap waits for this WRITE, so the signal reaches it before it goes on,
// though its mapping no longer shows in /proc.
void FullPoolReads::signal_writers(Request request, Ino ino, FileRange lost, int error) {
  // Other pages that find no space are from write(2), under a writeback cache. That may have taken
  // a whole shared page, with no READ, and a mapper may then have stored to it.
  if (is_out_of_space(error) && !is_cached_briefly(ino, lost.begin) &&
      !has_shared_pages(request.engine(), ino, lost)) {
    return;
  }
  WritableFiles& files = request.server().writable_files;
  std::vector<pid_t> writers = files.mappers(request.session(), ino, lost).processes;
  std::erase_if(writers, is_syncing);
  std::ranges::copy(files.unmappers(ino), std::back_inserter(writers));
  for (const pid_t writer : writers) kill(writer, SIGBUS);
}

}  // namespace pmfuse
