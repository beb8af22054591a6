#include "fuse/naming_order.h"

#include <absl/container/inlined_vector.h>

namespace pmfuse {

void NamingOrder::note_fsync(Ino ino) {
  {
    const std::scoped_lock lock(mutex_);
    synced_files_.insert(ino);
    has_synced_files_ = true;
  }
  persist_last_before(ino);
}

void NamingOrder::forget(Ino ino) {
  if (!has_synced_files_) return;
  const std::scoped_lock lock(mutex_);
  synced_files_.erase(ino);
  has_synced_files_ = !synced_files_.empty();
}

// Returns false, and does nothing, unless the file has been fsynced.
bool NamingOrder::persist_last_before(Ino ino) {
  if (!has_synced_files_) return false;
  const CofferId coffer = engine_.coffer_of(ino);
  std::unique_lock lock(mutex_);
  if (!synced_files_.contains(ino)) return false;
  const auto [begin, end] = named_.equal_range(coffer);
  const absl::InlinedVector<std::pair<CofferId, Ino>, 2> earlier(begin, end);
  lock.unlock();
  // A file that has gone since gives ESTALE, and a failed medium also fails the naming.
  for (const auto& [id, file] : earlier) std::ignore = engine_.persist(file);
  lock.lock();
  for (const auto& done : earlier) {
    const auto [first, last] = named_.equal_range(coffer);
    const auto found =
        std::find_if(first, last, [&](const auto& one) { return one.second == done.second; });
    if (found != last) named_.erase(found);
  }
  return true;
}

void NamingOrder::note_named(Ino ino) {
  const CofferId coffer = engine_.coffer_of(ino);
  const std::scoped_lock lock(mutex_);
  named_.emplace(coffer, ino);
}

}  // namespace pmfuse
