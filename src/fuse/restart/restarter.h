// The old daemon's side of a restart. It replaces itself by exec, so the process stays the same for
// a shell, a container or systemd, and so do its descriptors and the pool's locks.
//
//   trial       The installed program runs as a child, and says whether it would take the mount on
//               these terms. The mount is still being served.
//   pause       Clients start no call and no request is read, until all work in hand has ended
//               (base/pause.h). New requests wait in the kernel, so none is lost or done twice.
//   hand over   What is pending is persisted, and what is only in memory is written (state.h).
//   exec        successor.h goes on from here.
//
// Until the exec nothing has been given up, so after a failure the daemon simply goes on.
#pragma once

#include <array>
#include <chrono>
#include <deque>
#include <mutex>
#include <optional>
#include <set>

#include "base/result.h"
#include "fuse/restart/launch.h"

namespace pmfuse {

class Handover;
class Session;
struct Server;

struct RestartReport {
  std::uint64_t number = 0;
  bool has_ended = false;
  int error = 0;
  std::string message;  // For an error.
  std::string old_version;
  std::chrono::nanoseconds pause{0};
};

class Restarter {
 public:
  explicit Restarter(Launch launch);

  // Any thread may call these.
  // Wakes the main thread, and returns the restart's number. `changes` is a list of options.
  Outcome<std::uint64_t> request(Session& session, const std::string& changes);
  // Only the last few are kept.
  std::optional<RestartReport> report_of(std::uint64_t number);
  std::uint64_t restarts() const { return restarts_; }
  const std::string& program() const { return launch_.program; }
  // True if another file is there now than the one that is running.
  bool is_program_replaced() const;

  // For the main thread, once it has been woken. It returns only if the restart has failed.
  void run(Server& server, Session& session);
  // For the next daemon, as the pause ends. With a `failure` it is the old program again.
  void finish(const std::string& failure);

  void carry(Handover& handover);

 private:
  using FileIdentity = std::array<std::uint64_t, 4>;

  static std::optional<FileIdentity> identify(const std::string& path);
  Outcome<> check_program(const Session& session);
  Outcome<> try_program(Server& server);
  Outcome<> pause_and_exec(Server& server, Session& session);
  void write_terms(Handover& handover, Server& server, int pool) const;
  void end(const Outcome<>& outcome);

  Launch launch_;
  // Those who could have changed the program before it started. Once a directory in /tmp has gone,
  // say, anyone else can put a program at the same path.
  const std::set<uid_t> trusted_owners_;
  std::optional<FileIdentity> running_;
  std::uint64_t restarts_ = 0;

  // Of the restart that is under way.
  std::string changes_;
  std::optional<FileIdentity> installed_;
  std::chrono::steady_clock::time_point paused_at_;

  std::mutex mutex_;  // Guards the reports. A leaf.
  std::deque<RestartReport> reports_;
};

}  // namespace pmfuse
