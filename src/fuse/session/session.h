// One mount's connection to the kernel: what is negotiated, what the kernel may cache, and the
// threads that serve it. It knows nothing of the file system behind the handlers.
//
// A round trip costs more than almost any operation, so the aim is to make few. Every change to
// what the kernel holds comes through the kernel, which can therefore keep names, attributes,
// symlinks, listings and pages for as long as it likes, and need send no OPENDIR.
#pragma once

#include <fuse_lowlevel.h>

#include <list>
#include <memory>
#include <optional>
#include <shared_mutex>
#include <span>
#include <string>

#include "base/result.h"
#include "fuse/session/abort_guard.h"
#include "fuse/session/mount_pin.h"
#include "fuse/session/options.h"
#include "fuse/session/page_drops.h"
#include "fuse/session/workers.h"

namespace pmfuse {

// How long the kernel may keep an entry, a missing name or attributes.
inline constexpr double kCacheSeconds = 365.0 * 24 * 60 * 60;

// Holds SIGTERM, SIGINT and SIGHUP back for Session::wait(). Call it before starting any thread.
void block_stop_signals();

// What the next daemon needs to go on with a mount.
struct KernelConnection {
  Descriptor device;
  std::optional<dev_t> device_number;
  std::string init_request;
  std::uint64_t added_features = 0;
};

class Session {
 public:
  // Mounts, and returns once the kernel's INIT is answered and the workers run. `mount_point` comes
  // from check_can_mount(). The session supplies the init handler, and those for open and opendir
  // if they are missing. `server` is what the others find in server().
  static Outcome<std::unique_ptr<Session>> mount(const std::string& source,
                                                 const std::string& mount_point,
                                                 const SessionOptions& options,
                                                 fuse_lowlevel_ops handlers, void* server,
                                                 Workers::Hooks hooks = {});
  // The same for a mount that another daemon has made. It starts no guard, and leaves the pin and
  // the page drops to the caller. It throws if it fails, since to be destroyed would be to unmount.
  static std::unique_ptr<Session> take_over(KernelConnection connection,
                                            const std::string& mount_point,
                                            const SessionOptions& options,
                                            fuse_lowlevel_ops handlers, void* server,
                                            Workers::Hooks hooks);
  // Unmounts if it can, and finishes the requests in hand. No handler runs afterwards.
  ~Session();
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  // Blocks until someone unmounts, or until a stop signal, which it returns, or until wake().
  std::optional<int> wait();
  static constexpr int kWoken = 0;
  void wake() const;

  // For a restart. An exec would set the guard off (abort_guard.h).
  KernelConnection connection() const;
  void dismiss_guard();
  void start_guard();
  // False once the mount point leads elsewhere, as after a lazy unmount.
  bool is_at_mount_point() const;
  // False if the mount is busy. It then stays, so that once the daemon has gone, calls by path fail
  // rather than reach the directory underneath.
  bool unmount();

  // For handlers.

  static Session& of(fuse_req_t request) {
    return *static_cast<Session*>(fuse_req_userdata(request));
  }
  void* server() const { return server_; }
  const SessionOptions& options() const { return *options_.load(std::memory_order_acquire); }
  // For a remount, of which only one may run at a time. Only the generic flags may differ.
  void change_options(const SessionOptions& changed) {
    options_ = &option_versions_.emplace_back(changed);
  }
  Workers& workers() { return workers_; }
  MountPin& pin() { return pin_; }
  PageDrops& page_drops() { return page_drops_; }
  dev_t device_number() const { return device_number_.value_or(0); }
  // The caching flags for the reply to OPEN, CREATE or TMPFILE, and to OPENDIR.
  void set_open_flags(fuse_file_info& file) const;
  void set_opendir_flags(fuse_file_info& directory) const;

  void expire_attributes(fuse_ino_t ino) const;
  // No listing that began before the change may still be running. The kernel sees to that for a
  // directory that it is moving, and await_directory() waits for them.
  void expire_listing(fuse_ino_t directory) const;
  // For a file that has no READ or WRITE on its way, and so no page locked for long.
  void store_pages(fuse_ino_t ino, std::span<const iovec> from_start) const;
  // Has the kernel let go of those inodes that nobody is using. Before Linux 6.18 it does nothing.
  void prune(std::span<const std::uint64_t> inodes) const;

  // The rest wait for locks that other requests hold, so the caller must hold nothing that a
  // handler may need. Use them sparingly: the wait cannot be interrupted (see abort_guard.h).

  // Writes back and drops the pages from `offset`; with 0 `bytes`, all that follow. Not for a
  // request that has some of them locked: a READ or WRITE of the page cache, before its reply.
  void drop_pages(fuse_ino_t ino, off_t offset = 0, off_t bytes = 0);
  // The same for [begin, end), where pages may be dirty. It returns once they are all in the pool.
  void write_back(fuse_ino_t ino, std::uint64_t begin, std::uint64_t end);
  // The same for the whole file, but the pages stay cached, and those of other files are written
  // back too.
  void write_back_in_place(fuse_ino_t ino);
  // The same for all the files that `is_wanted`. `root` comes from open_root().
  void write_back_all(const Descriptor& root, Workers::InodeFilter is_wanted);
  // Gives no descriptor if the mount has been moved or covered.
  Descriptor open_root() const;
  // Does nothing if the kernel takes the file to be that long already. It locks the last page.
  void raise_size(fuse_ino_t ino, std::uint64_t size_bytes, std::byte last_byte);
  // Drops the entry and all unused ones below it, and detaches whatever is mounted there. It takes
  // the directory's lock, so it is not for a request that the kernel sends with that held.
  void drop_name(fuse_ino_t directory, const std::string& name);
  // The same for a name that is missing.
  void expire_name(fuse_ino_t directory, const std::string& name);
  // Waits for the kernel's lookups and listings in the directory.
  void await_directory(fuse_ino_t directory);

 private:
  Session(std::string mount_point, SessionOptions options, void* server, Workers::Hooks hooks);

  // A read from the cache changes no access time, so under strictatime each open starts afresh.
  bool keeps_pages() const {
    return options().cache != CacheMode::kNone && !options().strict_atime;
  }
  void add_own_handlers(fuse_lowlevel_ops& handlers) const;
  void negotiate(fuse_conn_info& connection) const;
  Outcome<> make_libfuse_session(const std::string& source, const fuse_lowlevel_ops& handlers);
  Outcome<> connect(const std::string& source, const fuse_lowlevel_ops& handlers);
  Outcome<> add_missing_flags();
  Outcome<> receive_init();
  Outcome<> answer_init();

  const std::string mount_point_;
  // A handler may still be reading an old version, so all are kept.
  std::list<SessionOptions> option_versions_;
  std::atomic<const SessionOptions*> options_;
  void* const server_;
  fuse_session* session_ = nullptr;
  std::optional<dev_t> device_number_;  // Once mounted.
  std::string init_request_;
  bool has_tried_unmount_ = false;
  MountPin pin_;
  PageDrops page_drops_;
  std::optional<AbortGuard> abort_guard_;
  Workers workers_;
  Descriptor arrivals_;  // Of stop signals.
  Descriptor wakeups_;
  // Held shared while waiting for a kernel lock, which only a working session can free.
  std::shared_mutex kernel_waits_;
  std::atomic<bool> is_closing_{false};
};

}  // namespace pmfuse
