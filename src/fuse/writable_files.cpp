#include "fuse/writable_files.h"

#include <fcntl.h>

#include <csignal>
#include <cstring>
#include <list>

#include "base/log.h"
#include "fuse/callers.h"
#include "volume/handover.h"

namespace pmfuse {
namespace {

// The kernel writes back one page at a time as it drops them, so this much takes tens of
// milliseconds. It is also the most that stays reserved for a file that nobody has mapped.
constexpr std::uint64_t kQuickBytesMax = 8 << 20;
constexpr auto kProgressWaitMax = std::chrono::seconds(1);

bool can_dirty_pages(const Session& session, int flags) {
  return (flags & O_ACCMODE) == O_RDWR ||
         ((flags & O_ACCMODE) == O_WRONLY && session.options().cache == CacheMode::kWriteback);
}

}  // namespace

struct WritableFiles::File {
  explicit File(Ino number) : ino(number) {}
  std::uint64_t reserved_bytes() {
    const std::scoped_lock lock(mutex);
    return reserved.bytes() + dropping.bytes();
  }
  std::vector<FileRange> still_dropping(FileRange range) {
    const std::scoped_lock lock(mutex);
    return dropping.within(range);
  }
  bool has_had_stores() {
    const std::scoped_lock lock(mutex);
    return had_writeback;
  }

  const Ino ino;
  std::atomic<unsigned> opens{0};  // Changes under the table's lock.
  std::atomic<std::uint64_t> losses{0};
  std::atomic<int> last_error{0};
  FileUsers users;

  // Held while giving back. The last close takes it, so the inode lives for that long.
  std::mutex give_back_mutex;
  // Guards the rest. It is held across calls to the engine, but never while waiting for the kernel.
  std::mutex mutex;
  RangeSet reserved;
  RangeSet dropping;  // Reserved, and being dropped. A READ moves a page back to `reserved`.
  struct Drop {
    FileRange range;
    std::uint64_t writes = 0;
  };
  std::list<Drop> checked_drops;  // What the kernel is dropping at this moment.
  std::uint64_t next_limit = kQuickBytesMax;
  bool cached_pages_have_space = false;
  bool has_reserved = false;  // Or has tried to, since the first open.
  bool pins_mount = false;
  bool had_writeback = false;
};

WritableFiles::FilePointer WritableFiles::find(Ino ino) {
  const std::scoped_lock lock(mutex_);
  const auto found = files_.find(ino);
  return found == files_.end() ? nullptr : found->second;
}

std::vector<WritableFiles::FilePointer> WritableFiles::all() {
  const std::scoped_lock lock(mutex_);
  std::vector<FilePointer> files;
  files.reserve(files_.size());
  for (const auto& [ino, file] : files_) files.push_back(file);
  return files;
}

std::size_t WritableFiles::count() {
  const std::scoped_lock lock(mutex_);
  return files_.size();
}

std::vector<Ino> WritableFiles::inodes() {
  std::vector<Ino> numbers;
  for (const FilePointer& file : all()) numbers.push_back(file->ino);
  return numbers;
}

std::set<pid_t> WritableFiles::users(Ino ino) {
  const FilePointer file = find(ino);
  const std::vector<pid_t> users = file ? file->users.processes() : std::vector<pid_t>();
  return {users.begin(), users.end()};
}

Mappers WritableFiles::mappers(Session& session, Ino ino, FileRange range) {
  const FilePointer file = find(ino);
  return file ? file->users.mappers(helpers_, session.device_number(), ino, range) : Mappers{};
}

std::vector<pid_t> WritableFiles::unmappers(Ino ino) {
  const FilePointer file = find(ino);
  return file ? file->users.unmappers() : std::vector<pid_t>();
}

std::size_t WritableFiles::count_mapped(Session& session) {
  return std::ranges::count_if(all(), [&](const FilePointer& file) {
    return !mappers(session, file->ino).processes.empty();
  });
}

// Either sign of danger is enough, since the other may come a moment later.
bool WritableFiles::is_safe_to_drop(Session& session, Ino ino) {
  const FilePointer file = find(ino);
  return !file || (!mappers(session, ino).may_exist() && !file->users.may_use_direct_io());
}

Result<> WritableFiles::open(Session& session, Ino ino, int flags, pid_t opener, bool is_empty,
                             absl::FunctionRef<bool()> may_share) {
  if (!can_dirty_pages(session, flags)) return {};
  FilePointer file = std::make_shared<File>(ino);
  {
    const std::scoped_lock lock(mutex_);
    if (is_stopping_) return refuse(ENOTCONN);
    file = files_.try_emplace(ino, file).first->second;
    ++file->opens;
  }
  std::unique_lock lock(file->mutex);
  file->users.add(opener);
  if (!std::exchange(file->pins_mount, true)) session.pin().add_file();
  if (!file->cached_pages_have_space && !is_empty) {
    lock.unlock();
    // A READ that began earlier and reserved nothing has its pages locked, so this waits for it.
    if (engine_.has_holes(ino).value_or(true) || may_share()) session.drop_pages(ino);
    lock.lock();
  }
  file->cached_pages_have_space = true;
  return {};
}

void WritableFiles::close(Session& session, Ino ino, int flags, absl::FunctionRef<void()> on_last) {
  if (!can_dirty_pages(session, flags)) return;
  FilePointer file;
  {
    const std::scoped_lock lock(mutex_);
    const auto found = files_.find(ino);
    if (found == files_.end() || --found->second->opens != 0) return;
    file = found->second;
  }
  {
    const std::scoped_lock outlast(file->give_back_mutex);
    const std::scoped_lock lock(file->mutex);
    if (file->opens != 0) return;  // It has been opened again.
    // And closed again. By now the inode may have another File, with which on_last() would meddle.
    if (!std::exchange(file->pins_mount, false)) return;
    file->cached_pages_have_space = false;
    on_last();
    if (std::exchange(file->has_reserved, false)) {
      std::ignore = engine_.release_holes(ino, kWholeFile);  // Unmounting tries again.
      forget_reserved(*file, kWholeFile);
      session.expire_attributes(ino);
    }
    session.pin().remove_file(std::exchange(file->had_writeback, false));
  }
  const std::scoped_lock lock(mutex_);
  const auto found = files_.find(ino);
  if (found != files_.end() && found->second == file && file->opens == 0) files_.erase(found);
}

Result<> WritableFiles::reserve(Session& session, Ino ino, FileRange range, int flags,
                                pid_t reader) {
  const FilePointer file = find(ino);
  if (!file) return {};
  std::unique_lock lock(file->mutex);
  if (file->opens == 0) {
    file->cached_pages_have_space = false;
    return {};
  }
  if (is_stopping_) return refuse(ENOTCONN);
  if ((flags & O_ACCMODE) == O_RDWR) file->users.add(reader);
  for (const FileRange wanted_again : file->dropping.within(range))
    file->reserved.add(wanted_again);
  file->dropping.remove(range);

  const std::uint64_t before = file->reserved.bytes();
  const Result<> done = engine_.reserve_holes(ino, range, [&](FileRange hole) {
    const std::uint64_t had = file->reserved.bytes();
    file->reserved.add(hole);
    reserved_bytes_ += file->reserved.bytes() - had;
  });
  file->has_reserved |= !done || file->reserved.bytes() != before;
  if (file->reserved.bytes() == before) return done;
  const bool is_over_limit = file->reserved.bytes() >= file->next_limit;
  if (is_over_limit) file->next_limit = file->reserved.bytes() + kQuickBytesMax;
  lock.unlock();
  // Archivers take a file with no blocks for one hole, so the count must not lag behind a store.
  session.expire_attributes(ino);
  if (is_over_limit) limit_reservations(session, file);
  return done;
}

void WritableFiles::while_open(Ino ino, absl::FunctionRef<void()> work) {
  const FilePointer file = find(ino);
  if (!file) return;
  const std::scoped_lock lock(file->mutex);
  if (file->opens != 0) return work();
  file->cached_pages_have_space = false;  // In case it is opened again before its close ends.
}

// Reading through a large sparse file must not fill the pool. Storing through one needs the space.
void WritableFiles::limit_reservations(Session& session, const FilePointer& file) {
  helpers_.start([this, &session, file] { give_back_if_safe(session, *file); });
}

void WritableFiles::note_writeback(Session& session, Ino ino, FileRange range, std::uint64_t stored,
                                   int error) {
  const FilePointer file = find(ino);
  if (file) {
    const std::scoped_lock lock(file->mutex);
    if (file->pins_mount && !std::exchange(file->had_writeback, true))
      session.pin().note_first_writeback();
    forget_reserved(*file, {range.begin, pages_for(range.begin + stored) * kPageBytes});
  }
  if (error == 0) return;
  lost_bytes_ += range.end - range.begin - stored;
  if (file) file->last_error = error;
  if (file && file->losses++ != 0) return;  // One line for each file is enough.
  log(LogLevel::kError,
      "inode {} lost data that the kernel had cached, from byte {}: {}; its writer gets the error "
      "at fsync, msync or close",
      ino, range.begin + stored, std::strerror(error));
}

// The file's mutex is held.
void WritableFiles::forget_reserved(File& file, FileRange range) {
  for (RangeSet* const set : {&file.reserved, &file.dropping}) {
    const std::uint64_t had = set->bytes();
    set->remove(range);
    reserved_bytes_ -= had - set->bytes();
  }
}

Result<> WritableFiles::watch_for_losses(Ino ino, absl::FunctionRef<void(File&)> write_back) {
  const FilePointer file = find(ino);
  if (!file) return {};
  const std::uint64_t losses = file->losses;
  write_back(*file);
  if (file->losses != losses) return refuse(file->last_error);
  return {};
}

// Writing in place waits for other files too, so the pages are dropped where that is safe.
Result<> WritableFiles::write_back(Session& session, Ino ino) {
  return watch_for_losses(ino, [&](File& file) {
    if (is_safe_to_drop(session, ino) && !file.users.have_ended())
      return drop_checked(session, file, kWholeFile);
    session.write_back_in_place(ino);
  });
}

Result<> WritableFiles::drop(Session& session, Ino ino, FileRange range) {
  return watch_for_losses(ino, [&](File& file) { drop_checked(session, file, range); });
}

// Looking in /proc is slow, so it is done at the drop's first WRITE and after its last.
void WritableFiles::drop_checked(Session& session, File& file, FileRange range) {
  std::unique_lock lock(file.mutex);
  const auto noted = file.checked_drops.insert(file.checked_drops.end(), {range});
  lock.unlock();
  session.write_back(file.ino, range.begin, range.end);
  ++drops_;
  lock.lock();
  const std::uint64_t writes = noted->writes;
  file.checked_drops.erase(noted);
  lock.unlock();
  if (writes > 1) std::ignore = report_direct_readers(session, file, range);
}

Result<> WritableFiles::check_drop(Session& session, Ino ino, FileRange range) {
  const FilePointer file = find(ino);
  if (!file) return {};
  std::unique_lock lock(file->mutex);
  const auto drop = std::ranges::find_if(
      file->checked_drops, [&](const File::Drop& one) { return overlap(one.range, range); });
  if (drop == file->checked_drops.end() || drop->writes++ != 0) return {};
  lock.unlock();
  return report_direct_readers(session, *file, range);
}

// The kernel has no way to stop a drop, or to say that a page is pinned. A process that cannot be
// signalled gets the WRITE's error at msync, fsync or close.
Result<> WritableFiles::report_direct_readers(Session& session, File& file, FileRange dropped) {
  const Mappers readers = direct_readers(session, file);
  if (!readers.may_exist() && !file.users.has_hidden()) return {};
  for (const pid_t reader : readers.processes) kill(reader, SIGBUS);
  log(LogLevel::kError,
      "a mapping of inode {} was written near byte {} as the kernel dropped those pages, and an "
      "O_DIRECT read into them may be lost; the writer gets SIGBUS or EIO",
      file.ino, dropped.begin);
  return refuse(EIO);
}

// Descriptors are looked at first, since that never waits for a page fault.
Mappers WritableFiles::direct_readers(Session& session, File& file) {
  if (!file.users.may_use_direct_io()) return {};
  Mappers found = mappers(session, file.ino);
  std::erase_if(found.processes, std::not_fn(has_direct_descriptor));
  return found;
}

// A process that /proc hides is judged by its pages: if none was ever dirty, none is pinned.
bool WritableFiles::may_drop_for_space(Session& session, File& file) {
  if (file.users.has_hidden()) {
    if (!file.has_had_stores()) session.write_back_in_place(file.ino);
    if (file.has_had_stores()) return false;
  }
  return !direct_readers(session, file).may_exist();
}

bool WritableFiles::prepare_drop(Session& session, Ino ino, std::set<pid_t>& harmless) {
  const FilePointer file = find(ino);
  if (!file) return true;
  const auto is_harmless = [&](pid_t user) {
    if (!harmless.contains(user) && (is_hidden(user) || has_direct_descriptor(user))) return false;
    harmless.insert(user);
    return true;
  };
  if (!std::ranges::all_of(file->users.processes(), is_harmless) &&
      !may_drop_for_space(session, *file))
    return false;
  if (file->users.have_ended()) session.write_back_in_place(ino);
  return true;
}

void WritableFiles::give_back(Session& session, File& file, absl::FunctionRef<bool()> may_drop) {
  const std::scoped_lock one_at_a_time(file.give_back_mutex);
  std::unique_lock lock(file.mutex);
  for (const FileRange range : file.reserved.within(kWholeFile)) {
    file.dropping.add(range);
    file.reserved.remove(range);
  }
  const std::vector<FileRange> ranges = file.dropping.within(kWholeFile);
  if (ranges.empty()) return;
  file.next_limit = kQuickBytesMax;
  lock.unlock();
  // Only now, so that the ranges have no page that is first read after the look.
  if (!may_drop()) return;
  if (file.users.have_ended()) session.write_back_in_place(file.ino);
  for (const FileRange range : ranges) {
    for (std::uint64_t at = range.begin; at < range.end; at += kDropBytesMax) {
      // A page that has been read or written back since is wanted, and may be pinned.
      const FileRange step{at, std::min<std::uint64_t>(range.end, at + kDropBytesMax)};
      for (const FileRange part : file.still_dropping(step)) drop_checked(session, file, part);
    }
  }
  lock.lock();
  for (const FileRange range : file.dropping.within(kWholeFile)) {
    std::ignore = engine_.release_holes(file.ino, range);  // The last close tries again.
    forget_reserved(file, range);
  }
  session.expire_attributes(file.ino);
}

void WritableFiles::give_back_if_safe(Session& session, File& file) {
  give_back(session, file, [&] { return is_safe_to_drop(session, file.ino); });
}

void WritableFiles::give_back_if_quick(Session& session, Ino ino) {
  if (!has_reservations()) return;
  const FilePointer file = find(ino);
  const std::uint64_t bytes = file ? file->reserved_bytes() : 0;
  if (bytes != 0 && bytes <= 2 * kQuickBytesMax) give_back_if_safe(session, *file);
}

void WritableFiles::give_back_if_quick_in(Session& session, CofferId coffer) {
  if (!has_reservations()) return;
  for (const FilePointer& file : all()) {
    if (engine_.coffer_of(file->ino) == coffer) give_back_if_quick(session, file->ino);
  }
}

// The caller's request may have one of the pages locked. That stops the progress, and so the wait.
void WritableFiles::run_drops(std::function<void()> drops) {
  const std::shared_future<void> work = helpers_.start(std::move(drops));
  if (!work.valid()) return;
  for (std::uint64_t seen = drops_; !ends_within(work, kProgressWaitMax);) {
    if (std::exchange(seen, drops_) == seen) return;
  }
}

void WritableFiles::give_back_all(Session& session) {
  if (!has_reservations()) return;
  run_drops([this, &session] {
    for (const FilePointer& file : all())
      give_back(session, *file, [&] { return may_drop_for_space(session, *file); });
  });
}

void WritableFiles::carry(Handover& handover) {
  handover(reserved_bytes_, lost_bytes_);
  handover.for_keys(files_, [&](Ino ino) {
    File& file = *files_.try_emplace(ino, std::make_shared<File>(ino)).first->second;
    handover(file.opens, file.losses, file.last_error, file.reserved, file.dropping,
             file.next_limit, file.cached_pages_have_space, file.has_reserved, file.pins_mount,
             file.had_writeback);
    file.users.carry(handover);
  });
}

// Once a page is dropped, a store to it needs a READ, which is now refused.
void WritableFiles::stop(Session& session) {
  {
    const std::scoped_lock lock(mutex_);
    is_stopping_ = true;
  }
  for (const FilePointer& file : all()) session.write_back(file->ino, 0, kWholeFile.end);
}

}  // namespace pmfuse
