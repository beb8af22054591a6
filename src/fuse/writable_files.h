// The files of which the kernel may have dirty pages: those that are open for reading and writing,
// as a mapping keeps them, and with a writeback cache those that are open for writing at all.
//
// The kernel sends no request when a program stores to a cached page, and when it writes the page
// back, the program may be gone. So the daemon keeps this invariant:
//
//   Every cached page of a writable file has its space in the pool.
//
// A page gets into the cache by a WRITE, which gives it space, or by a READ, which first reserves
// any hole in it. What was cached before the file became writable is dropped if it may have holes.
// A READ that fails is the program's SIGBUS; full_pool_reads.h has what happens on a full pool.
//
// Most reserved pages are only ever read. They are given back at the last close, and when space
// runs out: the kernel drops them, writing the dirty ones back, and those that are still unwritten
// become holes again. Asking for a block count does the same, unless the file is mapped.
//
// A shared page needs space too, for its copy: see copy_space.h.
//
// O_DIRECT may be reading into a mapped page. The read pins the page and makes it dirty, and if the
// kernel dropped it the data would be lost. So pages are not dropped under a process that could be
// doing that. One that starts during a drop shows itself by a WRITE, and is told: see check_drop().
#pragma once

#include <memory>
#include <mutex>
#include <set>
#include <unordered_map>

#include "base/helper_threads.h"
#include "fuse/file_users.h"
#include "fuse/session/session.h"
#include "volume/range_set.h"
#include "volume/volume.h"

namespace pmfuse {

class Handover;

class WritableFiles {
 public:
  // A longer drop is cut into steps of this size, which show that it makes progress.
  static constexpr std::uint64_t kDropBytesMax = 1 << 20;

  WritableFiles(Volume& engine, HelperThreads& helpers) : engine_(engine), helpers_(helpers) {}

  // For every open and its release, with the flags of open(2). `may_share` is asked as the file
  // becomes writable, and `on_last` runs as it ceases to be, under the lock of while_open().
  Result<> open(Session& session, Ino ino, int flags, pid_t opener, bool is_empty,
                absl::FunctionRef<bool()> may_share);
  void close(Session& session, Ino ino, int flags, absl::FunctionRef<void()> on_last);
  // Runs `work` if the file is writable, under a lock that keeps it so. That may call the engine,
  // but not wait for the kernel.
  void while_open(Ino ino, absl::FunctionRef<void()> work);
  bool contains(Ino ino) { return find(ino) != nullptr; }
  std::size_t count();
  std::vector<Ino> inodes();

  // These three ask the file's FileUsers.
  std::set<pid_t> users(Ino ino);
  Mappers mappers(Session& session, Ino ino, FileRange range = kWholeFile);
  std::vector<pid_t> unmappers(Ino ino);
  std::size_t count_mapped(Session& session);
  // False if some process may have the file mapped for writing, or has O_DIRECT in use.
  bool is_safe_to_drop(Session& session, Ino ino);

  // Before the kernel caches the range, for an open with those flags. Does nothing for a file that
  // is not writable.
  Result<> reserve(Session& session, Ino ino, FileRange range, int flags, pid_t reader);
  bool has_reservations() const { return reserved_bytes_ != 0; }
  // After a WRITE of dirty pages, of which the first `stored` bytes were kept.
  void note_writeback(Session& session, Ino ino, FileRange range, std::uint64_t stored, int error);
  // Before answering such a WRITE. Gives EIO if its pages are being dropped under O_DIRECT.
  Result<> check_drop(Session& session, Ino ino, FileRange range);
  std::uint64_t lost_bytes() const { return lost_bytes_; }

  // These wait for pages, so they are not for a request that has any locked.

  // Brings the stores so far into the pool. Gives the error if one of them is lost.
  Result<> write_back(Session& session, Ino ino);
  // The same for a range, whose pages the kernel then drops.
  Result<> drop(Session& session, Ino ino, FileRange range);
  // Makes the block count exact, unless the file is mapped or much is reserved.
  void give_back_if_quick(Session& session, Ino ino);
  void give_back_if_quick_in(Session& session, CofferId coffer);
  // Comes before drops that cannot be done without. False if O_DIRECT rules them out. Looking
  // at a process is slow, so those that stand in no file's way are gathered in `harmless`.
  bool prepare_drop(Session& session, Ino ino, std::set<pid_t>& harmless);

  // For any request that has run out of space.
  void give_back_all(Session& session);
  // Runs drops on another thread, and waits for them unless they wait for the caller's request.
  void run_drops(std::function<void()> drops);

  // Brings all stores into the pool, and refuses what could lead to more, for good. Call it while
  // the session still serves.
  void stop(Session& session);
  bool is_stopping() const { return is_stopping_; }

  void carry(Handover& handover);

 private:
  struct File;
  using FilePointer = std::shared_ptr<File>;

  FilePointer find(Ino ino);
  std::vector<FilePointer> all();
  Result<> watch_for_losses(Ino ino, absl::FunctionRef<void(File&)> write_back);
  void drop_checked(Session& session, File& file, FileRange range);
  Mappers direct_readers(Session& session, File& file);
  Result<> report_direct_readers(Session& session, File& file, FileRange dropped);
  bool may_drop_for_space(Session& session, File& file);
  void give_back(Session& session, File& file, absl::FunctionRef<bool()> may_drop);
  void give_back_if_safe(Session& session, File& file);
  void limit_reservations(Session& session, const FilePointer& file);
  void forget_reserved(File& file, FileRange range);

  Volume& engine_;
  HelperThreads& helpers_;
  std::mutex mutex_;  // Guards the table. A leaf.
  std::unordered_map<Ino, FilePointer> files_;
  std::atomic<std::uint64_t> reserved_bytes_{0};
  std::atomic<std::uint64_t> drops_{0};  // Shows that giving back makes progress.
  std::atomic<std::uint64_t> lost_bytes_{0};
  std::atomic<bool> is_stopping_{false};
};

}  // namespace pmfuse
