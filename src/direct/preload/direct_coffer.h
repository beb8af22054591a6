// One coffer as this process sees it through one mount: its attachment, its Vfs and a count of its
// users.
//
// A user is the mount table that lists the coffer, a running call or an open file. The last user to
// leave detaches the coffer. The object itself is never freed, so a thread may call try_use() on a
// coffer that another thread has just detached.
#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "base/locks.h"
#include "direct/client/attachment.h"
#include "direct/vfs/vfs.h"

namespace pmfuse::preload {

// Guards the list of attached coffers, and the numbers of their descriptors.
extern Lock attachments_lock;

class DirectCoffer {
 public:
  // Every function needs a ReentryGuard.

  // On success the caller is the first user. On failure the reason is recorded for --stats.
  Result<> attach(const std::string& root_path);
  // Adds a user. False if the coffer is not attached.
  bool try_use();
  void use() { users_.fetch_add(1, std::memory_order_relaxed); }
  void release();

  // Only a user may call the next two functions.
  Attachment& attachment() { return *attachment_; }
  client::Vfs& vfs() { return *vfs_; }

  // Whether the kernel has recently confirmed that this process can reach the coffer by its root
  // path, and nothing on that path has changed since. Call within an Attachment::Call.
  bool is_root_path_verified();
  // Asks the kernel to confirm the root path. Call outside any Attachment::Call.
  bool verify_root_path();

  // Moves an attachment's descriptor away from `fd`, a number that the program wants. Needs
  // attachments_lock.
  static Result<> renumber(int fd);
  // Called in the child of a fork, which inherits no mapping of the pool.
  static void disown_all();

 private:
  void detach();
  std::vector<Ino> find_directories_on_path() const;

  std::atomic<std::size_t> users_{0};
  std::unique_ptr<Attachment> attachment_;
  std::unique_ptr<client::Vfs> vfs_;
  std::vector<Ino> directories_on_path_;  // Those of this mount, the root included.
  std::atomic<std::uint64_t> seen_directory_changes_{0};
  std::atomic<std::uint64_t> seen_mount_changes_{0};
  std::atomic<std::chrono::nanoseconds> verified_until_{};
  std::atomic<std::chrono::nanoseconds> unsettled_until_{};
  DirectCoffer* next_attached_ = nullptr;
};

}  // namespace pmfuse::preload
