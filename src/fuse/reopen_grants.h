// Lets a direct client open, through the mount, an inode that it already holds, even if the inode
// has no name or its mode would now refuse the client. POSIX checks only the first open.
//
// The client looks up a ClientName. That spends the name's token, and leads to a directory that
// exists only in the kernel, for that one thread. In it the thread can reach the inode, once. If
// the mode refuses it, it uses O_CREAT, for the kernel checks no permission on a file that it takes
// to be new. So the kernel's copy of the attributes, which all users share, is always true.
#pragma once

#include <fuse_lowlevel.h>

#include <deque>
#include <mutex>
#include <optional>

#include "control/client_names.h"
#include "fuse/credentials.h"
#include "fuse/session/session.h"
#include "volume/volume.h"

namespace pmfuse {

class Handover;

class ReopenGrants {
 public:
  explicit ReopenGrants(Volume& engine) : engine_(engine) {}

  struct Grant {
    Ino directory;  // A node id that no inode has.
    pid_t thread;   // 0 in another pid namespace, but only that thread has the directory open.
    Stat target;
  };

  static bool is_grant_directory(Ino ino) { return ino >= kFirstGrantDirectory; }
  static Stat stat_of_directory(Ino directory);

  // Empty unless a client has just issued that name, for the caller's user.
  std::optional<Grant> make(const Caller& caller, Ino parent, const ClientName& name);
  // +1. Uses the grant up. ENOENT unless the caller has one for that directory.
  Result<Stat> use(const Caller& caller, Ino directory);

  // A client has the kernel drop its name, and with it the inode, by looking it up a second time.
  // These are for the names of those that died first. The second waits as Session::drop_name()
  // does.
  bool has_names();
  void drop_names(Session& session);

  void carry(Handover& handover);

 private:
  Volume& engine_;
  std::mutex mutex_;  // Never held across a call to the engine.
  std::uint32_t last_serial_ = 0;
  std::deque<Grant> grants_;
  std::deque<std::pair<Ino, std::string>> names_;
};

}  // namespace pmfuse
