// How the kernel's inodes become the clients' (direct/shared/membership.h has the rule).
//
// The kernel is first asked to forget the inode. If it does, nobody had it open, mapped, watched or
// as a working directory, and there is nothing more to do. If not, the inode can be leased: the
// kernel goes on holding it, but caches nothing of its content, which clients may then change.
//
//   pending   Replies about it expire at once from here on.
//             The kernel drops its attributes, and its pages or its listing and missing names.
//             No watcher of it is found.
//   granted   Its InodeEntry says so.
//
// A lease ends, or is never granted, as soon as the kernel wants more than its attributes or a name
// in it, asks for those often, or is adding a watch. Adding one checks the inode's permissions,
// which the kernel must now ask for, so no watcher comes unseen.
#pragma once

#include <array>
#include <unordered_map>

#include "base/background_worker.h"
#include "direct/daemon/attach_server.h"
#include "fuse/missing_names.h"
#include "fuse/open_files.h"
#include "fuse/session/session.h"
#include "fuse/watchers.h"

namespace pmfuse {

class Handover;

class Leases {
 public:
  Leases(Volume& engine, OpenFiles& open_files);

  // The requests are served on a thread of their own, which can wait for the kernel's locks.
  void submit(Session& session, LeaseRequest request);
  // Call while the session still serves.
  void stop();

  // Comes before each handler, for the current request.
  void note_request();
  // A reply may be cached only if the inode has had no lease since its request began, when
  // `endings` must have been read.
  std::uint64_t endings() const { return endings_; }
  bool may_cache(Ino ino, std::uint64_t endings);
  // Comes before may_cache() for a name that is missing. Returns how long the kernel may keep it.
  double note_missing(Ino directory, const char* name);
  void note_made(Ino directory, const char* name);
  // After the kernel's references have been given back.
  void forget(Ino ino);

  void end(Ino ino);
  // Grants no other either, until the file's last open has gone.
  void forbid(Ino file);
  // Under a lease a file only grows, and the kernel does not know. This ends the lease and tells
  // it. It locks the last page, so it is not for a READ or a WRITE.
  void end_and_tell_size(Session& session, Ino file);
  bool is_size_in_doubt(Ino file);
  // For a descriptor of the current request's caller. False if that cannot be told.
  bool is_only_descriptor(const Session& session, int fd) const;

  void carry(Handover& handover);

 private:
  using Clock = std::chrono::steady_clock;
  enum class State { kNone, kPending, kGranted };
  struct Lease {
    State state = State::kNone;
    bool is_directory = false;
    bool is_for_own_open = false;  // The client has the file's only open.
    bool is_size_untold = false;
    bool is_size_in_doubt = false;  // It is untold, or changed while it was being told.
    std::weak_ptr<Sharing> sharing;
    Offset inode = 0;
    Clock::time_point since;  // When it became pending.
    Clock::duration pause{0};
    Clock::time_point not_before;  // The end of that pause.
    Clock::time_point watched_until;
    Clock::time_point questions_since;
    unsigned questions = 0;
    std::uint16_t changes_then = 0;  // The inode's client_changes at `questions_since`.
  };

  bool is_held(Ino ino) const;
  void serve(Session& session);
  void have_forgotten(Session& session, const std::vector<LeaseRequest>& requests) const;
  bool begin(Session& session, const LeaseRequest& request, Ino ino);
  bool clear_directory(Session& session, Ino directory);
  void finish(Session& session, const std::vector<Ino>& pending);
  void end_if_disturbed(const fuse_in_header& request);
  std::optional<Clock::time_point> untold_lease(Ino file);
  // These need the mutex.
  static bool is_asked_too_often(Lease& lease, pid_t asker);
  Lease* find_active(Ino ino);
  void end_locked(Lease& lease, bool is_clients_doing = false);

  Volume& engine_;
  OpenFiles& open_files_;
  const MountBlock* const block_;  // Null if the mount takes no clients.
  MissingNames missing_names_;
  SeenThreads seen_threads_;
  // Someone outside the daemon's pid namespace uses the mount, and could be watching it unseen.
  std::atomic<bool> has_unseen_users_{false};

  std::array<std::mutex, 64> size_mutexes_;  // Held while the kernel is told a file's size.
  std::mutex mutex_;  // Guards the rest. Never held across a call to the engine or the kernel.
  std::unordered_map<Ino, Lease> leases_;
  std::atomic<bool> has_had_leases_{false};
  std::atomic<std::size_t> active_count_{0};  // Pending or granted.
  std::atomic<std::uint64_t> endings_{0};
  std::vector<LeaseRequest> requests_;
  bool is_stopped_ = false;
  std::optional<BackgroundWorker> worker_;  // From the first request on.
};

}  // namespace pmfuse
