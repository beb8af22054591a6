#include "fuse/open_files.h"

#include <fcntl.h>

namespace pmfuse {

OpenFiles::File* OpenFiles::find(Ino ino) {
  const auto found = files_.find(ino);
  return found == files_.end() ? nullptr : &found->second;
}

void OpenFiles::open(Ino ino, int flags) {
  if (block_ == nullptr) return;
  const std::scoped_lock lock(mutex_);
  File& file = files_[ino];
  file.last_change = ++block_->header().open_changes;
  file.had_several_opens |= file.opens++ != 0;
  if ((flags & O_ACCMODE) == O_RDWR && file.writable_opens++ == 0)
    block_->writable().set(pool_.offset_of(ino), true);
}

void OpenFiles::close(Ino ino, int flags) {
  if (block_ == nullptr) return;
  const std::scoped_lock lock(mutex_);
  File* const file = find(ino);
  if (file == nullptr) return;
  if ((flags & O_ACCMODE) == O_RDWR && --file->writable_opens == 0)
    block_->writable().set(pool_.offset_of(ino), false);
  file->last_change = ++block_->header().open_changes;
  if (--file->opens == 0) files_.erase(ino);
}

bool OpenFiles::allows_lease(Ino ino, const LeaseWish& wish) {
  const std::scoped_lock lock(mutex_);
  const File* const file = find(ino);
  // If the opens have changed since the client asked, the one that is left may be another's.
  return file == nullptr || (wish.has_own_open && file->opens == 1 && !file->forbids_lease &&
                             file->last_change <= wish.open_changes);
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
