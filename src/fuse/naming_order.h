// Keeps files that are fsynced and then given a name in the order in which they were named.
//
// git writes an object, fsyncs it and links it into place, and later does the same to the branch
// that points to it. It syncs neither directory, because ext4's journal keeps the two names in
// order. Between that second fsync and its rename it also logs the object's name. The engine orders
// only records that share an inode. So before a file is fsynced, and again before it gets its name,
// the last such file in its coffer is persisted. It usually has been already.
#pragma once

#include <atomic>
#include <mutex>
#include <unordered_map>
#include <unordered_set>

#include "volume/volume.h"

namespace pmfuse {

class Handover;

class NamingOrder {
 public:
  explicit NamingOrder(Volume& engine) : engine_(engine) {}

  void note_fsync(Ino ino);
  // The kernel no longer holds the file.
  void forget(Ino ino);
  bool has_synced_files() const { return has_synced_files_; }

  // Runs `name`, which renames or links the file.
  template <class Name>
  auto name_in_order(Ino ino, const Name& name) {
    const bool was_synced = persist_last_before(ino);
    auto named = name();
    if (was_synced && named) note_named(ino);
    return named;
  }

  void carry(Handover& handover);

 private:
  bool persist_last_before(Ino ino);
  void note_named(Ino ino);

  Volume& engine_;
  std::atomic<bool> has_synced_files_{false};
  std::mutex mutex_;  // Guards the two tables. Never held across a call that may wait.
  std::unordered_set<Ino> synced_files_;
  std::unordered_multimap<CofferId, Ino> named_;  // Several, if they were named at once.
};

}  // namespace pmfuse
