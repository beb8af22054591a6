// The daemon's work beside the requests: reclaim, cleaning and receiving direct clients. The
// first two depend on the mount's flags, so a remount stops them, changes the engine, and starts
// them again. Clients stay attached. tools/pmfuse/remount.h has the kernel's half of a remount.
#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "direct/daemon/attach_server.h"
#include "format/growth.h"
#include "fuse/control.h"
#include "fuse/options.h"
#include "volume/cleaner/cleaner_thread.h"
#include "volume/reclaim/reclaim_thread.h"

namespace pmfuse {

class Handover;

class Services {
 public:
  // It must outlive the session.
  Services(Server& server, MappedMedium& medium, DaemonOptions options);
  // Starts the work that needs no mount. Throws std::system_error.
  void start();
  void note_mounted(Session& session);
  // Does not wait for a remount.
  std::string describe_medium();
  // For after a repair, which may leave its coffer with provisional pages to reclaim.
  void restart_reclaim();

  // See kRemountCommand. A failure changes nothing.
  Outcome<unsigned long> remount(Session& session, unsigned long flags, const std::string& list,
                                 bool only_check);
  // See kGrowCommand. A remount waits for it.
  Outcome<Growth> grow(std::optional<std::uint64_t> size_bytes);
  MappedMedium& medium() const { return medium_; }

  // For a restart, on the main thread. See AttachServer, and MappedMedium.
  DaemonOptions options();
  std::optional<pid_t> hold_clients_back(std::chrono::microseconds patience);
  void let_clients_go();
  bool has_clients();
  void drop_page_tables();
  void restart_prefault();
  void carry(Handover& handover);
  // For the next daemon: start() and note_mounted(), which must not fail now.
  void resume(Session& session);

 private:
  void renew_description();
  AttachServer::Hooks attach_hooks();
  void open_attach_server();
  void start_for(const Session& session);
  void stop();
  Outcome<> apply(Session& session, const DaemonOptions& wanted);
  Outcome<> check_no_client_writes() const;

  Server& server_;
  MappedMedium& medium_;
  std::atomic<Session*> session_{nullptr};  // Once mounted.
  std::mutex description_mutex_;            // Guards the description. A leaf.
  std::string description_;
  std::mutex mutex_;  // Held for a whole remount. Guards the rest.
  DaemonOptions options_;
  std::optional<ReclaimThread> reclaimer_;
  std::optional<CleanerThread> cleaner_;
  std::unique_ptr<AttachServer> attach_server_;  // Null if there are to be no direct clients.
  // The same, for a restart, which must not wait for the mutex with clients held back.
  std::atomic<AttachServer*> receiver_{nullptr};
};

// Refuses to write through a writeback cache to a pool that has a direct coffer.
Outcome<> check_cache_mode(Volume& engine, const SessionOptions& options);

Outcome<std::string> remount(const ControlCall& call);

}  // namespace pmfuse
