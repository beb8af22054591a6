// The names by which the kernel knows shared inodes.
//
// The kernel never trusts such a name twice, but it keeps the entry, and with it a reference, until
// memory is short. A file that a client has removed would keep its space for as long. So while the
// kernel has any, a thread looks for those that are gone, and has the kernel drop them.
#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "engine/engine.h"
#include "fuse/session/session.h"

namespace pmfuse {

class SharedNames {
 public:
  explicit SharedNames(Engine& engine) : engine_(engine) {}
  ~SharedNames() { stop(); }
  SharedNames(const SharedNames&) = delete;
  SharedNames& operator=(const SharedNames&) = delete;

  // Call before the kernel learns the name, and while holding the inode.
  void note(Session& session, Ino directory, std::string_view name, const Stat& stat);
  // Call while the session still serves.
  void stop();

  // These two use Session::drop_name(), and can wait as it does.
  void drop_removed(CofferId coffer);
  // Drops the client names (control/client_names.h) that lead into the coffer from outside.
  void drop_outside(CofferId coffer);

 private:
  using Name = std::pair<Ino, std::string>;
  struct Target {
    Ino ino;
    std::uint64_t generation;
    std::uint64_t serial;  // Tells whether the name has been noted again.
  };
  using Entries = std::vector<std::pair<Name, Target>>;

  void watch();
  Entries entries_of(CofferId coffer);
  bool erase(const Name& name, const Target& target);

  Engine& engine_;
  std::mutex mutex_;  // Never held across a call to the engine or the kernel.
  std::condition_variable changed_;
  std::map<CofferId, std::map<Name, Target>> names_;
  std::uint64_t last_serial_ = 0;
  Session* session_ = nullptr;  // Set with the first name.
  bool is_stopped_ = false;
  std::thread thread_;
};

}  // namespace pmfuse
