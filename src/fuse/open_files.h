// The files that are open through the mount, as direct clients and direct mappings need to know
// them.
//
// A file that is mapped directly bypasses the cache: the kernel caches nothing for its new opens,
// and the earlier ones have all promised to use O_DIRECT. That lasts until the last of the new
// opens has gone too, since older kernels do not keep them and a cached open in step.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include "direct/shared/mount_block.h"
#include "direct/shared/protocol.h"
#include "format/pool.h"
#include "fuse/open_handle.h"

namespace pmfuse {

class Handover;

class OpenFiles {
 public:
  // With no `block` the mount has no clients, and nothing is counted.
  OpenFiles(const Pool& pool, const MountBlock* block) : pool_(pool), block_(block) {}

  // For every open and its release. An open gets its number, and perhaps bypasses the cache.
  void open(Ino ino, fuse_file_info& open, pid_t thread);
  void close(Ino ino, const fuse_file_info& open);

  bool counts_opens() const { return block_ != nullptr; }
  // False unless the file is known to have one open. Others then wait in open() until they are let
  // in.
  bool try_hold_others_back(Ino ino);
  void let_others_in(Ino ino);

  bool bypasses_cache(Ino ino);
  unsigned count_cached_opens(Ino ino);
  void promise(Ino ino, std::uint64_t handle, pid_t process);
  void withdraw_promises(Ino ino);
  // False while some cached open has not promised.
  bool try_add_mapping(Ino ino, bool is_writable);
  void remove_mapping(Ino ino);
  // For private mappings, which need not see later stores. False unless the file bypasses the
  // cache.
  bool allow_cached_reads(Ino ino);
  // True if a READ for the page cache shows that this open has broken its promise.
  bool breaks_promise(Ino ino, const fuse_file_info& open);

  // The kernel uses an open file's size without asking. So a file can be leased only while nobody
  // has it open but the client, which then leaves its own descriptor alone. It may have
  // several if the file bypasses the cache.
  bool allows_lease(Ino ino, const LeaseWish& wish, pid_t client);
  void forbid_lease(Ino ino);

  // The kernel takes the size in a reply to CREATE even if a write has overtaken that reply. So the
  // size of a file that existed before its CREATE may be too small, if someone else has had it
  // open.
  void note_create_of_existing(Ino ino);
  bool is_size_in_doubt(Ino ino);

  void carry(Handover& handover);

 private:
  struct File {
    bool bypasses_cache() const { return mappings != 0 || bypassing_opens != 0; }
    void note_opener(pid_t process) { opener = opener.value_or(process) == process ? process : 0; }

    unsigned opens = 0;
    unsigned cached_opens = 0;
    unsigned bypassing_opens = 0;
    unsigned mappings = 0;
    std::vector<std::uint64_t> promised;  // Handles of cached opens.
    std::optional<pid_t> opener;          // Of the last two kinds; 0 if there have been several.
    bool allows_cached_reads = false;
    bool has_logged = false;
    bool holds_others_back = false;
    unsigned writable_opens = 0;    // For reading and writing.
    std::uint64_t last_change = 0;  // In MountHeader::open_changes.
    bool forbids_lease = false;
    bool had_create = false;
    bool had_several_opens = false;
  };

  File* find(Ino ino);
  void change(Ino ino, absl::FunctionRef<void(File&)> edit);

  const Pool& pool_;
  const MountBlock* const block_;
  std::atomic<std::uint64_t> last_handle_{0};
  std::atomic<std::size_t> bypassing_files_{0};
  std::mutex mutex_;  // A leaf.
  std::condition_variable others_let_in_;
  std::unordered_map<Ino, File> files_;
};

}  // namespace pmfuse
