// The set of files on which this process may hold POSIX locks.

#include "direct/preload/file_locks.h"

#include <dirent.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <cstdlib>
#include <mutex>
#include <set>

#include "base/descriptor.h"
#include "direct/preload/convert.h"
#include "direct/preload/direct_coffer.h"
#include "direct/preload/reentry.h"

namespace pmfuse::preload {
namespace {

using FileId = std::pair<dev_t, Ino>;

// descriptor_table_lock guards both sets. A file stays in locked_files after its locks have
// gone, which only slows its opens while the kernel holds it.
constinit std::set<FileId>* locked_files = nullptr;
constinit std::set<dev_t>* coffer_devices = nullptr;
constinit std::atomic<bool> has_ever_attached{false};

FileId id_of(const Description& description) {
  return {description.coffer->attachment().device(), description.file->ino()};
}

Result<> make_lockable(int fd, Description& description) {
  if ((description.file->flags() & O_PATH) != 0) return {};  // The kernel will refuse the lock.
  return convert_locked(fd, description, ConversionCause::kLock);
}

Result<> expect_locks(FileId file) {
  if (!coffer_devices->contains(file.first) || locked_files->contains(file)) return {};
  Result<> result;
  for_each_direct([&](int fd, Description& description) {
    if (result && id_of(description) == file) result = make_lockable(fd, description);
  });
  if (result) locked_files->insert(file);
  return result;
}

Result<> expect_locks_through(int fd) {
  if (Description* const slot = slot_of(fd); is_direct(slot)) return expect_locks(id_of(*slot));
  struct statx file {};
  if (::statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_INO, &file) != 0) return {};
  return expect_locks({makedev(file.stx_dev_major, file.stx_dev_minor), file.stx_ino});
}

Result<> prepare_lock(int fd, LockOwner owner) {
  const ReentryGuard guard;
  const std::scoped_lock lock(descriptor_table_lock);
  if (owner == LockOwner::kProcess) {
    PMFUSE_TRY(expect_locks_through(fd));
    // A number that is not open will not be closed, which is what clears the note.
    if (::fcntl(fd, F_GETFD) >= 0) note_lockable(fd);
  }
  Description* const slot = slot_of(fd);
  return is_direct(slot) ? make_lockable(fd, *slot) : Result<>();
}

}  // namespace

bool ready_to_lock(int fd, LockOwner owner) {
  if (!has_ever_attached || !is_in_program()) return true;
  // A database locks and unlocks all the time.
  const ShadowSlot* const slot = shadow_slot_of(fd);
  if (slot != nullptr && slot->is_lockable && !is_direct(slot_of(fd))) return true;
  const Result<> prepared = prepare_lock(fd, owner);
  if (!prepared) errno = prepared.error() == EMFILE ? ENOLCK : prepared.error();
  return prepared.has_value();
}

void expect_locks_on_open_files(dev_t device) {
  const std::scoped_lock lock(descriptor_table_lock);
  if (locked_files == nullptr) {
    locked_files = new std::set<FileId>;
    coffer_devices = new std::set<dev_t>;
  }
  has_ever_attached = true;
  if (!coffer_devices->insert(device).second) return;

  const Descriptor list(::open("/proc/self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  alignas(dirent64) std::array<char, 1024> entries;
  for (ssize_t bytes; (bytes = ::getdents64(list.get(), entries.data(), entries.size())) > 0;) {
    for (ssize_t at = 0; at < bytes;) {
      const auto* const entry = reinterpret_cast<const dirent64*>(&entries[at]);
      if (entry->d_name[0] != '.') std::ignore = expect_locks_through(std::atoi(entry->d_name));
      at += entry->d_reclen;
    }
  }
}

// A lock needs an open descriptor, so there is none on a file that the kernel has forgotten.
bool may_hold_locks(const Description& description) {
  if ((description.file->flags() & O_PATH) != 0 || !locked_files->contains(id_of(description)))
    return false;
  Attachment& attachment = description.coffer->attachment();
  const Attachment::Call call(attachment);
  if (attachment.holds(description.file->ino())) return true;
  locked_files->erase(id_of(description));
  return false;
}

void forget_locks() {
  if (locked_files != nullptr) locked_files->clear();
  forget_lockable();
}

}  // namespace pmfuse::preload
