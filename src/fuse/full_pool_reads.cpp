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

// A load gets its bytes only after the fault has ended, so that thread must be left to run.
pid_t thread_to_spare(pid_t reader, bool is_readahead) {
  const ThreadState state =
      state_once_asleep(reader, is_readahead ? kReadaheadSleepWaitMax : kSleepWaitMax);
  return state.kind == ThreadState::kInPageFault ? reader : 0;
}

}  // namespace

void FullPoolReads::answer(Request request, Ino ino, FileRange range, int flags, int error,
                           Lack lack, absl::FunctionRef<void()> serve) {
  WritableFiles& files = request.server().writable_files;
  const pid_t reader = request.caller().pid;
  // When readahead fails, the kernel asks again for the one page that it needs.
  const bool is_readahead = range.end - range.begin > static_cast<std::uint64_t>(getpagesize());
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

  Unreserved pages{ino, range};
  if ((flags & O_ACCMODE) == O_RDWR) {
    const Mappings mappings = mappings_of(request, reader, ino, range);
    // Someone out of sight may be refused a hole, but not the file's data.
    if (mappings ? may_be_storing(reader, *mappings, is_readahead) : lack == kHoles) {
      if (!is_readahead) note_refusal(ino, range, reader, error);
      return request.reply_error(error);
    }
    // With a writeback cache, write(2) dirties pages too, and learns of the loss at close.
    if (!has_writeback_cache) pages.reader = reader;
  }
  pages.mappers = files.mappers(request.session(), ino, range).processes;
  std::optional<StorerHolds::Hold> hold;
  if (error != EROFS)
    hold.emplace(holds_, request, ino, range, thread_to_spare(reader, is_readahead));
  serve_briefly(request, pages, serve);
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

void FullPoolReads::serve_briefly(Request request, const Unreserved& pages,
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

// A writer that is in munmap waits for this WRITE, so the signal reaches it before it goes on. Its
// mapping no longer shows in /proc. If no mapping has been seen at all, the one suspect left is the
// reader, who may have mapped the page, stored and unmapped it since the READ.
void FullPoolReads::signal_writers(Request request, Ino ino, FileRange lost, int error) {
  std::vector<pid_t> writers;
  std::vector<pid_t> readers;
  bool was_unreserved = false;
  std::unique_lock lock(mutex_);
  for (Unreserved& pages : cached_) {
    if (pages.ino != ino || !overlap(pages.range, lost)) continue;
    was_unreserved = true;
    std::ranges::copy(std::exchange(pages.mappers, {}), std::back_inserter(writers));
    if (const pid_t reader = std::exchange(pages.reader, 0)) readers.push_back(reader);
  }
  lock.unlock();
  WritableFiles& files = request.server().writable_files;
  if (was_unreserved) {
    if (writers.empty()) writers = files.mappers(request.session(), ino, lost).processes;
  } else if (!is_out_of_space(error) || has_shared_pages(request.engine(), ino, lost)) {
    // The file has become immutable, its coffer has stopped, or a writeback cache has taken a
    // whole shared page from write(2), which sends no READ. A mapper may never ask.
    writers = files.mappers(request.session(), ino, lost).processes;
    std::erase_if(writers, is_syncing);
    std::ranges::copy(files.unmappers(ino), std::back_inserter(writers));
  }
  for (const pid_t writer : writers.empty() ? readers : writers) kill(writer, SIGBUS);
}

}  // namespace pmfuse
