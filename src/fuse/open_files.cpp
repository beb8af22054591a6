#include "fuse/open_files.h"

#include <fcntl.h>

#include "base/log.h"
#include "fuse/callers.h"

namespace pmfuse {

OpenFiles::File* OpenFiles::find(Ino ino) {
  const auto found = files_.find(ino);
  return found == files_.end() ? nullptr : &found->second;
}

// The mutex is held. Brings all that follows from the file's counts up to date.
void OpenFiles::change(Ino ino, absl::FunctionRef<void(File&)> edit) {
  File& file = files_[ino];
  const bool was_bypassing = file.bypasses_cache();
  const bool was_writable = file.writable_opens != 0 && !was_bypassing;
  edit(file);
  const bool is_writable = file.writable_opens != 0 && !file.bypasses_cache();
  if (is_writable != was_writable) block_->writable().set(pool_.offset_of(ino), is_writable);
  if (file.bypasses_cache() && !was_bypassing) ++bypassing_files_;
  if (was_bypassing && !file.bypasses_cache()) {
    --bypassing_files_;
    file.promised.clear();
    file.opener.reset();
    file.allows_cached_reads = false;
  }
  if (file.opens == 0 && file.mappings == 0) files_.erase(ino);
}

void OpenFiles::open(Ino ino, fuse_file_info& open, pid_t thread) {
  open.fh |= (last_handle_ += kHandleStep) | (open.direct_io != 0 ? kUncachedHandle : 0);
  if (block_ == nullptr) return;
  const pid_t process = bypasses_cache(ino) ? process_of(thread) : 0;
  std::unique_lock lock(mutex_);
  others_let_in_.wait(lock, [&] { return find(ino) == nullptr || !find(ino)->holds_others_back; });
  change(ino, [&](File& file) {
    file.last_change = ++block_->header().open_changes;
    file.had_several_opens |= file.opens++ != 0;
    if ((open.flags & O_ACCMODE) == O_RDWR) ++file.writable_opens;
    if (file.bypasses_cache()) {
      open.direct_io = 1;
      open.keep_cache = 0;
      open.fh |= kUncachedHandle | kBypassHandle;
      ++file.bypassing_opens;
      file.note_opener(process);
    }
    if (is_cached(open)) ++file.cached_opens;
  });
}

void OpenFiles::close(Ino ino, const fuse_file_info& open) {
  if (block_ == nullptr) return;
  const std::scoped_lock lock(mutex_);
  if (find(ino) == nullptr) return;
  change(ino, [&](File& file) {
    file.last_change = ++block_->header().open_changes;
    --file.opens;
    if ((open.flags & O_ACCMODE) == O_RDWR) --file.writable_opens;
    if ((open.fh & kBypassHandle) != 0) --file.bypassing_opens;
    if (is_cached(open)) --file.cached_opens;
    std::erase(file.promised, open.fh);
  });
}

bool OpenFiles::try_hold_others_back(Ino ino) {
  const std::scoped_lock lock(mutex_);
  File* const file = find(ino);
  if (file == nullptr || file->opens != 1 || file->bypasses_cache()) return false;
  file->holds_others_back = true;
  return true;
}

void OpenFiles::let_others_in(Ino ino) {
  const std::scoped_lock lock(mutex_);
  files_.at(ino).holds_others_back = false;
  others_let_in_.notify_all();
}

bool OpenFiles::bypasses_cache(Ino ino) {
  if (bypassing_files_ == 0) return false;
  const std::scoped_lock lock(mutex_);
  const File* const file = find(ino);
  return file != nullptr && file->bypasses_cache();
}

unsigned OpenFiles::count_cached_opens(Ino ino) {
  const std::scoped_lock lock(mutex_);
  const File* const file = find(ino);
  return file != nullptr ? file->cached_opens : 0;
}

void OpenFiles::promise(Ino ino, std::uint64_t handle, pid_t process) {
  const std::scoped_lock lock(mutex_);
  File* const file = find(ino);
  if (file == nullptr) return;
  file->note_opener(process);
  if ((handle & kUncachedHandle) == 0 && std::ranges::count(file->promised, handle) == 0)
    file->promised.push_back(handle);
}

void OpenFiles::withdraw_promises(Ino ino) {
  const std::scoped_lock lock(mutex_);
  if (File* const file = find(ino); file != nullptr && !file->bypasses_cache())
    file->promised.clear();
}

bool OpenFiles::try_add_mapping(Ino ino, bool is_writable) {
  const std::scoped_lock lock(mutex_);
  const File* const known = find(ino);
  if (known == nullptr || known->promised.size() != known->cached_opens) return false;
  change(ino, [](File& file) { ++file.mappings; });
  if (is_writable) block_->mapped().set(pool_.offset_of(ino), true);
  return true;
}

void OpenFiles::remove_mapping(Ino ino) {
  const std::scoped_lock lock(mutex_);
  change(ino, [&](File& file) {
    if (--file.mappings == 0) block_->mapped().set(pool_.offset_of(ino), false);
  });
}

bool OpenFiles::allow_cached_reads(Ino ino) {
  const std::scoped_lock lock(mutex_);
  File* const file = find(ino);
  if (file == nullptr || !file->bypasses_cache()) return false;
  file->allows_cached_reads = true;
  return true;
}

bool OpenFiles::breaks_promise(Ino ino, const fuse_file_info& open) {
  if (bypassing_files_ == 0 || !is_cached(open)) return false;
  const std::scoped_lock lock(mutex_);
  File* const file = find(ino);
  if (file == nullptr || file->mappings == 0 || file->allows_cached_reads) return false;
  if (!std::exchange(file->has_logged, true)) {
    log(LogLevel::kWarning,
        "inode {} is mapped directly, so the kernel may not cache it; a program that has inherited "
        "its descriptor must run under 'pmfusectl run' to map it",
        ino);
  }
  return true;
}

bool OpenFiles::allows_lease(Ino ino, const LeaseWish& wish, pid_t client) {
  const std::scoped_lock lock(mutex_);
  const File* const file = find(ino);
  if (file == nullptr) return true;
  if (file->forbids_lease) return false;
  if (file->bypasses_cache()) return client != 0 && file->opener == client;
  // If the opens have changed since the client asked, the one that is left may be another's.
  return wish.has_own_open && file->opens == 1 && file->last_change <= wish.open_changes;
}

void OpenFiles::forbid_lease(Ino ino) {
  const std::scoped_lock lock(mutex_);
  if (File* const file = find(ino)) file->forbids_lease = true;
}

void OpenFiles::note_create_of_existing(Ino ino) {
  const std::scoped_lock lock(mutex_);
  if (File* const file = find(ino)) file->had_create = true;
}

bool OpenFiles::is_size_in_doubt(Ino ino) {
  const std::scoped_lock lock(mutex_);
  const File* const file = find(ino);
  return file != nullptr && file->had_create && file->had_several_opens;
}

}  // namespace pmfuse
