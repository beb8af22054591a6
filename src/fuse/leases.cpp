#include "fuse/leases.h"

#include <linux/fuse.h>

#include <algorithm>

#include <absl/cleanup/cleanup.h>

#include "base/pause.h"
#include "direct/daemon/shareable_coffer.h"
#include "direct/daemon/shared_inodes.h"
#include "fuse/callers.h"
#include "fuse/watchers.h"
#include "volume/coffer_table.h"

namespace pmfuse {
namespace {

using namespace std::chrono_literals;

// Each question costs the kernel's user a round trip. At this rate that is a tenth of its time.
constexpr unsigned kQuestionsMax = 32;
constexpr unsigned kQuestionsPerChange = 6;
constexpr auto kQuestionPeriod = 10ms;
// After a lease that another ended early the next must wait, and twice as long each time.
constexpr auto kShortLease = 1s;
constexpr auto kPauseMin = 2ms;
constexpr auto kPauseMax = 2s;
// Also covers a watcher that has passed its permission check and has yet to add its mark.
constexpr auto kWatchedPause = 1s;

bool leaves_lease_alone(std::uint32_t opcode, bool is_directory) {
  if (is_directory)
    return opcode != FUSE_READDIR && opcode != FUSE_READDIRPLUS && opcode != FUSE_SETATTR;
  return opcode == FUSE_GETATTR || opcode == FUSE_GETXATTR || opcode == FUSE_LISTXATTR ||
         opcode == FUSE_FSYNC || opcode == FUSE_STATFS;
}

// Without allow_other, other users cannot reach the mount. From root, few processes are hidden.
bool trusts_hidden(const Session& session) {
  return !session.options().allow_other || geteuid() == 0;
}

}  // namespace

Leases::Leases(Volume& engine, OpenFiles& open_files)
    : engine_(engine), open_files_(open_files), block_(mount_block_of(engine)) {}

bool Leases::is_held(Ino ino) const {
  return block_->held().has(engine_.coffers().pool.offset_of(ino));
}

void Leases::submit(Session& session, LeaseRequest request) {
  const std::scoped_lock lock(mutex_);
  if (is_stopped_) return request.answer();
  const auto pass = [this, &session] {
    const ActiveWork work;
    serve(session);
    return false;
  };
  try {
    if (!worker_) worker_.emplace(0ms, pass, "pmfuse-leases");
  } catch (const std::system_error&) {
    return request.answer();
  }
  requests_.push_back(std::move(request));
  worker_->hurry();
}

void Leases::stop() {
  std::unique_lock lock(mutex_);
  is_stopped_ = true;
  lock.unlock();
  worker_.reset();
}

void Leases::serve(Session& session) {
  std::unique_lock lock(mutex_);
  const std::vector<LeaseRequest> requests = std::exchange(requests_, {});
  lock.unlock();
  have_forgotten(session, requests);
  std::vector<Ino> pending;
  for (const LeaseRequest& request : requests) {
    // A file is of no use without its directory.
    for (const Ino ino : {request.wish.directory, request.wish.file}) {
      if (ino == 0 || !is_held(ino)) continue;
      if (!request.wish.may_search || !begin(session, request, ino)) break;
      pending.push_back(ino);
    }
  }
  if (!pending.empty()) finish(session, pending);
  for (const LeaseRequest& request : requests) request.answer();
}

void Leases::have_forgotten(Session& session, const std::vector<LeaseRequest>& requests) const {
  std::vector<std::uint64_t> inodes;
  for (const LeaseRequest& request : requests) {
    if (request.wish.has_own_open) continue;
    // A directory cannot go before the file in it.
    for (const Ino ino : {request.wish.file, request.wish.directory}) {
      if (ino != 0) inodes.push_back(ino);
    }
  }
  if (inodes.empty()) return;
  session.prune(inodes);
  session.workers().wait_for_forgets();
}

// Makes the lease pending, and empties the kernel's caches of the inode.
bool Leases::begin(Session& session, const LeaseRequest& request, Ino ino) {
  const Result<mode_t> type = prepare_lease(engine_, *request.sharing, ino);
  const bool is_directory = type == S_IFDIR;
  if (has_unseen_users_ || (!is_directory && type != S_IFREG)) return false;
  const auto is_open = [&] {
    const pid_t client = request.sharing->block.header().clients[request.client].process;
    return !is_directory && !open_files_.allows_lease(ino, request.wish, client);
  };
  if (is_open()) return false;
  {
    const std::scoped_lock lock(mutex_);
    has_had_leases_ = true;
    Lease& lease = leases_[ino];
    if (lease.state == State::kPending) return true;  // For another of these requests.
    const Clock::time_point now = Clock::now();
    if (now < lease.watched_until || (now < lease.not_before && !request.wish.is_urgent))
      return false;
    if (find_active(ino) != nullptr) return true;
    lease.state = State::kPending;
    lease.is_directory = is_directory;
    lease.is_for_own_open = !is_directory && request.wish.has_own_open;
    lease.sharing = request.sharing;
    lease.inode = request.sharing->pool.offset_of(ino);
    lease.since = now;
    ++active_count_;
  }
  // An open is counted before it looks for a lease, so either it or this sees the other.
  if (is_open() || (is_directory && !clear_directory(session, ino))) {
    end(ino);
    return false;
  }
  if (!is_directory) session.drop_pages(ino);
  return true;
}

bool Leases::clear_directory(Session& session, Ino directory) {
  // The kernel may forget the directory meanwhile, and then a client could remove it.
  if (!lookup_held(engine_, directory)) return false;
  const absl::Cleanup let_go = [&] { engine_.forget(directory); };
  const std::optional<MissingNames::Names> names = missing_names_.take(directory);
  if (!names) return false;
  session.await_directory(directory);
  for (const std::string& name : *names) {
    // The list may be from before the kernel last forgot the directory.
    if (const Result<Stat> found = engine_.Engine::lookup(directory, name.c_str())) {
      engine_.forget(found->ino);
    } else {
      session.expire_name(directory, name);
    }
  }
  session.expire_listing(directory);
  // The kernel checks the sticky bit only against the names that it knows. A rename could replace
  // one that a client has just made.
  const Result<Stat> status = engine_.Engine::get_attributes(directory);
  return status && (status->mode & S_ISVTX) == 0;
}

void Leases::finish(Session& session, const std::vector<Ino>& pending) {
  const Clock::time_point start = Clock::now();
  const Watched watched =
      find_watched(session.device_number(), seen_threads_, trusts_hidden(session));
  const Clock::time_point now = Clock::now();
  // One search that was held up must not keep clients from asking.
  std::atomic<std::uint32_t>& search_us = block_->header().search_us;
  const auto spent_us = static_cast<std::uint32_t>((now - start) / 1us);
  search_us = search_us == 0 ? spent_us : std::min(spent_us, 2 * search_us);

  // Again, for a reply that was on its way the first time.
  for (const Ino ino : pending) session.expire_attributes(ino);
  const std::scoped_lock lock(mutex_);
  for (const Ino ino : pending) {
    const auto found = leases_.find(ino);
    if (found == leases_.end() || found->second.state != State::kPending) continue;
    Lease& lease = found->second;
    const std::shared_ptr<Sharing> sharing = lease.sharing.lock();
    if (!sharing || watched.has(ino)) {
      lease.watched_until = now + kWatchedPause;
      end_locked(lease);
      continue;
    }
    lease.state = State::kGranted;
    lease.is_size_untold = lease.is_size_in_doubt = !lease.is_directory;
    sharing->block.entry(lease.inode).is_leased = true;
  }
}

// A lease also lapses with its Sharing, or when its coffer is opened afresh.
Leases::Lease* Leases::find_active(Ino ino) {
  const auto found = leases_.find(ino);
  if (found == leases_.end() || found->second.state == State::kNone) return nullptr;
  Lease& lease = found->second;
  if (lease.state == State::kPending) return &lease;
  const std::shared_ptr<Sharing> sharing = lease.sharing.lock();
  if (sharing && sharing->block.entry(lease.inode).is_leased) return &lease;
  end_locked(lease);
  return nullptr;
}

// This needs no inode lock. A client checks with the inode locked, so whoever locks it next waits
// for a change that has begun, and no other follows.
void Leases::end_locked(Lease& lease, bool is_clients_doing) {
  if (const std::shared_ptr<Sharing> sharing = lease.sharing.lock())
    sharing->block.entry(lease.inode).is_leased = false;
  const Clock::time_point now = Clock::now();
  lease.pause = !is_clients_doing && now - lease.since < kShortLease
                    ? std::clamp<Clock::duration>(2 * lease.pause, kPauseMin, kPauseMax)
                    : 0s;
  lease.not_before = now + lease.pause;
  lease.state = State::kNone;
  ++endings_;  // Before the count, which may_cache() reads first.
  --active_count_;
}

void Leases::end(Ino ino) {
  if (active_count_ == 0) return;
  const std::scoped_lock lock(mutex_);
  if (Lease* const lease = find_active(ino)) end_locked(*lease);
}

void Leases::forbid(Ino file) {
  open_files_.forbid_lease(file);
  end(file);
}

void Leases::note_request() {
  const fuse_in_header& request = *current_request;
  seen_threads_.add(static_cast<pid_t>(request.pid));
  // The kernel's own requests have no thread either, but it looks up no name by itself.
  if (request.pid == 0 && request.opcode == FUSE_LOOKUP) has_unseen_users_ = true;
  if (active_count_ != 0) end_if_disturbed(request);
}

// A client's own questions are worth their cost while it also changes the inode. They come from its
// calls on files that the kernel still holds, and without the lease every new file would be one.
bool Leases::is_asked_too_often(Lease& lease, pid_t asker) {
  const std::shared_ptr<Sharing> sharing = lease.sharing.lock();
  if (!sharing) return true;
  const std::uint16_t changes_now = sharing->block.entry(lease.inode).client_changes;
  const Clock::time_point now = Clock::now();
  if (now - lease.questions_since > kQuestionPeriod) {
    lease.questions_since = now;
    lease.questions = 0;
    lease.changes_then = changes_now;
  }
  const auto has_asked = [&](const ClientRecord& client) { return client.process == asker; };
  const bool is_client =
      asker != 0 && std::ranges::any_of(sharing->block.header().clients, has_asked);
  const std::uint16_t changes = is_client ? changes_now - lease.changes_then : 0;
  return ++lease.questions > kQuestionsMax + kQuestionsPerChange * changes;
}

void Leases::end_if_disturbed(const fuse_in_header& request) {
  const pid_t asker =
      request.opcode == FUSE_GETATTR ? process_of(static_cast<pid_t>(request.pid)) : 0;
  {
    const std::scoped_lock lock(mutex_);
    Lease* const lease = find_active(request.nodeid);
    if (lease == nullptr) return;
    if (!leaves_lease_alone(request.opcode, lease->is_directory))
      return end_locked(*lease, lease->is_for_own_open && request.opcode != FUSE_OPEN);
    if (request.opcode != FUSE_GETATTR) return;
    if (is_asked_too_often(*lease, asker)) return end_locked(*lease);
  }
  if (!may_be_adding_watch(static_cast<pid_t>(request.pid))) return;
  const std::scoped_lock lock(mutex_);
  leases_[request.nodeid].watched_until = Clock::now() + kWatchedPause;
  if (Lease* const lease = find_active(request.nodeid)) end_locked(*lease);
}

bool Leases::may_cache(Ino ino, std::uint64_t endings) {
  if (active_count_ != 0) {
    const std::scoped_lock lock(mutex_);
    if (find_active(ino) != nullptr) return false;
  }
  return endings == endings_;
}

double Leases::note_missing(Ino directory, const char* name) {
  if (block_ == nullptr) return kCacheSeconds;
  return missing_names_.add(directory, name, [&](Ino ino) { return is_held(ino); });
}

void Leases::note_made(Ino directory, const char* name) {
  if (block_ != nullptr) missing_names_.remove(directory, name);
}

void Leases::forget(Ino ino) {
  if (block_ == nullptr) return;
  missing_names_.forget(ino, [&](Ino directory) { return is_held(directory); });
  if (!has_had_leases_) return;
  const std::scoped_lock lock(mutex_);
  if (Lease* const lease = find_active(ino)) end_locked(*lease);
  if (!is_held(ino)) leases_.erase(ino);
}

bool Leases::is_size_in_doubt(Ino file) {
  if (!has_had_leases_) return false;
  const std::scoped_lock lock(mutex_);
  const auto found = leases_.find(file);
  return found != leases_.end() && found->second.is_size_in_doubt;
}

bool Leases::is_only_descriptor(const Session& session, int fd) const {
  return !has_unseen_users_ &&
         is_only_one(static_cast<pid_t>(current_request->pid), fd, current_request->nodeid,
                     seen_threads_, trusts_hidden(session));
}

// When the last lease of the file began, if the kernel has yet to be told the size since.
std::optional<Leases::Clock::time_point> Leases::untold_lease(Ino file) {
  if (!has_had_leases_) return std::nullopt;
  const std::scoped_lock lock(mutex_);
  const auto found = leases_.find(file);
  if (found == leases_.end() || !found->second.is_size_untold) return std::nullopt;
  return found->second.since;
}

// The size is told once for each lease. Later the kernel may have a dirty page with a newer byte.
void Leases::end_and_tell_size(Session& session, Ino file) {
  end(file);
  if (!untold_lease(file)) return;
  // No other open gets its reply meanwhile, and so none changes what is about to be stored.
  const std::scoped_lock telling(size_mutexes_[file / kPageBytes % size_mutexes_.size()]);
  const std::optional<Clock::time_point> since = untold_lease(file);
  if (!since) return;
  const auto size_now = [&] { return engine_.get_attributes(file).value_or(Stat{}).size_bytes; };
  const std::uint64_t size = size_now();
  std::byte last{};
  if (size != 0 && engine_.read(file, size - 1, {&last, 1}, /*keep_times=*/true) == 1U)
    session.raise_size(file, size, last);
  const bool has_changed = size_now() != size;
  if (has_changed) session.expire_attributes(file);
  const std::scoped_lock lock(mutex_);
  const auto found = leases_.find(file);
  // The client that has the only open may have had it leased again meanwhile.
  if (found == leases_.end() || found->second.state != State::kNone || found->second.since != since)
    return;
  found->second.is_size_untold = false;
  found->second.is_size_in_doubt = has_changed;
}

}  // namespace pmfuse
