// One mount's connection to the kernel: what is negotiated, what the kernel may cache, and the
// threads that serve it. It knows nothing of the file system behind the handlers.
//
// A round trip costs more than almost any operation, so the aim is to make few. Every change comes
// through the kernel, which can therefore keep names, attributes, symlinks, listings and pages for
// as long as it likes. Files have no per-open state, so by default the kernel is told to send no
// OPEN, OPENDIR, FLUSH or RELEASE at all, and it makes files with MKNOD instead of CREATE.
#pragma once

#include <fuse_lowlevel.h>

#include <memory>
#include <optional>
#include <string>

#include "base/result.h"
#include "fuse/session/options.h"
#include "fuse/session/workers.h"

namespace pmfuse {

// How long the kernel may keep an entry, a missing name or attributes.
inline constexpr double kCacheSeconds = 365.0 * 24 * 60 * 60;

// Holds SIGTERM, SIGINT and SIGHUP back for Session::wait(). Call it before starting any thread.
void block_stop_signals();

class Session {
 public:
  // Mounts, and returns once the kernel's INIT is answered and the workers run. `mount_point` comes
  // from check_can_mount(). The session supplies the init, open and opendir handlers, and
  // `server` is what the others find in server().
  static Outcome<std::unique_ptr<Session>> mount(const std::string& source,
                                                 const std::string& mount_point,
                                                 const SessionOptions& options,
                                                 fuse_lowlevel_ops handlers, void* server);
  // Finishes the requests in hand and unmounts. No handler runs afterwards.
  ~Session();
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  // Blocks until someone unmounts, or until a stop signal, which it returns.
  std::optional<int> wait();
  // False once the mount point leads elsewhere, as after a lazy unmount.
  bool is_at_mount_point() const;

  // For handlers.

  static Session& of(fuse_req_t request) {
    return *static_cast<Session*>(fuse_req_userdata(request));
  }
  void* server() const { return server_; }
  const SessionOptions& options() const { return options_; }
  Workers& workers() { return workers_; }
  // Sets the caching flags in the reply to CREATE or TMPFILE.
  void set_open_flags(fuse_file_info& file) const;
  void expire_attributes(fuse_ino_t ino) const;
  // The kernel must hold the directory's lock, as it does for one that it is moving.
  void expire_listing(fuse_ino_t directory) const;

 private:
  Session(std::string mount_point, SessionOptions options, void* server);

  bool hears_of_opens() const {
    return options_.cache == CacheMode::kNone || options_.strict_atime;
  }
  void add_own_handlers(fuse_lowlevel_ops& handlers) const;
  void negotiate(fuse_conn_info& connection) const;
  Outcome<> connect(const std::string& source, const fuse_lowlevel_ops& handlers);
  Outcome<> answer_init();

  const std::string mount_point_;
  const SessionOptions options_;
  void* const server_;
  fuse_session* session_ = nullptr;
  std::optional<dev_t> device_number_;  // Once mounted.
  Workers workers_;
};

}  // namespace pmfuse
