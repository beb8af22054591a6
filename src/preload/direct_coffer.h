// One direct coffer as this process sees it: at first only a path, and then an attachment.
//
// It stays attached while anything uses it: the atlas that lists it, a call that is running, or an
// open file. The object itself is never freed, so a thread may look at one that has just gone.
#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "base/locks.h"
#include "client/file_system.h"
#include "direct/attachment.h"

namespace pmfuse::preload {

// Guards the list of attached coffers, and the numbers of their descriptors.
extern Lock attachments_lock;

class DirectCoffer {
 public:
  // These are all called inside the library.

  // Gives the first use to the caller. On failure it tells the tally why.
  bool attach(const std::string& root_path);
  // False if it is not attached, or no longer.
  bool try_use();
  void use() { users_.fetch_add(1, std::memory_order_relaxed); }
  void release();

  // For a user.
  Attachment& attachment() { return *attachment_; }
  client::FileSystem& files() { return *files_; }

  // Whether the root's path was lately seen to lead here for this process. Within a Call.
  bool is_approach_known() const;
  // Asks the kernel, outside a Call. `version` is the approach version from before.
  bool check_approach(std::uint64_t version);

  // For a program that wants the number of an attachment's descriptor. Under attachments_lock.
  static Result<> renumber(int fd);
  // In the child of a fork.
  static void disown_all();

 private:
  void detach();

  std::atomic<std::size_t> users_{0};
  std::unique_ptr<Attachment> attachment_;
  std::unique_ptr<client::FileSystem> files_;
  std::atomic<std::uint64_t> approach_version_{0};
  std::atomic<std::int64_t> approach_expiry_ms_{0};
  DirectCoffer* next_attached_ = nullptr;
};

}  // namespace pmfuse::preload
