// Opening and releasing a pmfuse_fs, and what becomes of one at a fork and at exit.
#include <pthread.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <vector>

#include <fmt/core.h>

#include "client/api/boundary.h"
#include "client/api/session.h"
#include "client/credentials.h"

namespace pmfuse::client {
namespace {

// Held across a fork, and while a session opens or closes: a child that inherited half of one would
// keep the pool locked, or hide its parent's death from the daemon. The list is never destroyed, as
// other threads may run on during exit.
std::mutex sessions_mutex;
std::vector<Session*>& open_sessions() {
  static auto* const sessions = new std::vector<Session*>;
  return *sessions;
}

Result<> sync_session(Session& session) {
  return session.call([&] { return session.file_system().engine().sync(); });
}

// A program that exits without pmfuse_release() expects its files to be there, as after write(2).
void sync_at_exit() {
  const std::scoped_lock lock(sessions_mutex);
  for (Session* const session : open_sessions()) {
    if (session->attachment() == nullptr) std::ignore = sync_session(*session);
  }
}

void disown_in_child() {
  for (Session* const session : open_sessions()) session->disown();
  sessions_mutex.unlock();
}

template <class Open>
Outcome<pmfuse_fs*> start_session(const char* path, unsigned flags, const Open& open) {
  constexpr unsigned kKnown = PMFUSE_READ_ONLY | PMFUSE_SYNC | PMFUSE_PREFAULT | PMFUSE_NO_PIVOTS;
  if (path == nullptr) return problem(EINVAL, "the path is NULL");
  if ((flags & ~kKnown) != 0)
    return problem(EINVAL, fmt::format("this libpmfuse has no flag {:#x}", flags & ~kKnown));
  static std::once_flag has_hooks;
  std::call_once(has_hooks, [] {
    pthread_atfork([] { sessions_mutex.lock(); }, [] { sessions_mutex.unlock(); }, disown_in_child);
    std::atexit(sync_at_exit);
  });
  refresh_credentials();

  const std::scoped_lock lock(sessions_mutex);
  std::unique_ptr<Session> session = PMFUSE_TRY(open(path, flags));
  open_sessions().push_back(session.get());
  return session.release()->handle();
}

Result<> end_session(Session* session) {
  const std::scoped_lock lock(sessions_mutex);
  if (std::ranges::count(open_sessions(), session) == 0) return refuse(EBADF);
  if (session->is_disowned()) return {};
  std::erase(open_sessions(), session);
  return std::unique_ptr<Session>(session)->close();
}

}  // namespace
}  // namespace pmfuse::client

using namespace pmfuse;
using namespace pmfuse::client;

pmfuse_fs* pmfuse_open_pool(const char* pool, unsigned flags) {
  return at_boundary<pmfuse_fs*>([&] { return start_session(pool, flags, Session::open_pool); });
}

pmfuse_fs* pmfuse_attach(const char* coffer, unsigned flags) {
  return at_boundary<pmfuse_fs*>([&] { return start_session(coffer, flags, Session::attach); });
}

int pmfuse_release(pmfuse_fs* fs) {
  return at_boundary<int>([&] { return end_session(Session::of(fs)); });
}

int pmfuse_sync(pmfuse_fs* fs) {
  return at_boundary<int>([&]() -> Result<> {
    if (fs == nullptr) return refuse(EBADF);
    return sync_session(*Session::of(fs));
  });
}

int pmfuse_is_protected(pmfuse_fs* fs, const char** why_not) {
  return at_boundary<int>([&]() -> Result<bool> {
    if (fs == nullptr) return refuse(EBADF);
    if (Session::of(fs)->is_disowned()) return refuse(ENOTCONN);
    const char* const reason = Session::of(fs)->lack_of_protection();
    if (why_not != nullptr) *why_not = reason;
    return *reason == '\0';
  });
}

void pmfuse_refresh_credentials() { refresh_credentials(); }
