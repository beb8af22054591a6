// Opening and releasing a pmfuse_fs, and what becomes of one at a fork and at exit.
#include <pthread.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <vector>

#include <fmt/format.h>

#include "direct/capi/boundary.h"
#include "direct/capi/fs_context.h"
#include "direct/capi/mappings.h"
#include "direct/vfs/credentials.h"

namespace pmfuse::client {
namespace {

// Guards the list of open contexts. The mutex is held while a context opens or closes, and across a
// fork. Otherwise a child could inherit a descriptor of a context that is not on the list, and so
// keep the pool locked or hide its parent's death from the daemon. The list is never destroyed,
// since other threads may still run during exit.
std::mutex contexts_mutex;
std::vector<FsContext*>& open_contexts() {
  static auto* const contexts = new std::vector<FsContext*>;
  return *contexts;
}

Result<> sync_context(FsContext& context) {
  return context.call([&]() -> Result<> {
    PMFUSE_TRY(context.flush_mappings());
    return context.is_guest() ? Result<>() : context.vfs().engine().sync();
  });
}

// A program that exits without pmfuse_release() expects its files to be there, as after write(2).
void sync_at_exit() {
  const std::scoped_lock lock(contexts_mutex);
  for (FsContext* const context : open_contexts()) {
    if (context->attachment() == nullptr) std::ignore = sync_context(*context);
  }
}

void before_fork() {
  contexts_mutex.lock();
  lock_mappings();
}

void after_fork() {
  unlock_mappings();
  contexts_mutex.unlock();
}

void disown_in_child() {
  for (FsContext* const context : open_contexts()) context->disown();
  forget_missing_mappings();
  after_fork();
}

template <class Open>
Outcome<pmfuse_fs*> open_context(const char* path, unsigned flags, const Open& open) {
  constexpr unsigned kKnown =
      PMFUSE_READ_ONLY | PMFUSE_SYNC | PMFUSE_PREFAULT | PMFUSE_NO_PIVOTS | PMFUSE_NO_CHECKSUMS;
  if (path == nullptr) return problem(EINVAL, "the path is NULL");
  if ((flags & ~kKnown) != 0)
    return problem(EINVAL, fmt::format("this libpmfuse has no flag {:#x}", flags & ~kKnown));
  static std::once_flag has_hooks;
  std::call_once(has_hooks, [] {
    pthread_atfork(before_fork, after_fork, disown_in_child);
    std::atexit(sync_at_exit);
  });
  refresh_credentials();

  const std::scoped_lock lock(contexts_mutex);
  std::unique_ptr<FsContext> context = PMFUSE_TRY(open(path, flags));
  open_contexts().push_back(context.get());
  return context.release()->handle();
}

Result<> close_context(FsContext* context) {
  const std::scoped_lock lock(contexts_mutex);
  if (std::ranges::count(open_contexts(), context) == 0) return refuse(EBADF);
  if (context->is_disowned()) return {};
  std::erase(open_contexts(), context);
  return std::unique_ptr<FsContext>(context)->close();
}

}  // namespace
}  // namespace pmfuse::client

using namespace pmfuse;
using namespace pmfuse::client;

pmfuse_fs* pmfuse_open_pool(const char* pool, unsigned flags) {
  return at_boundary<pmfuse_fs*>([&] { return open_context(pool, flags, FsContext::open_pool); });
}

pmfuse_fs* pmfuse_attach(const char* directory, unsigned flags) {
  return at_boundary<pmfuse_fs*>([&] { return open_context(directory, flags, FsContext::attach); });
}

int pmfuse_release(pmfuse_fs* fs) {
  return at_boundary<int>([&] { return close_context(FsContext::of(fs)); });
}

int pmfuse_sync(pmfuse_fs* fs) {
  return at_boundary<int>([&]() -> Result<> {
    if (fs == nullptr) return refuse(EBADF);
    return sync_context(*FsContext::of(fs));
  });
}

int pmfuse_is_protected(pmfuse_fs* fs, const char** why_not) {
  return at_boundary<int>([&]() -> Result<bool> {
    if (fs == nullptr) return refuse(EBADF);
    if (FsContext::of(fs)->is_disowned()) return refuse(ENOTCONN);
    const char* const reason = FsContext::of(fs)->lack_of_protection();
    if (why_not != nullptr) *why_not = reason;
    return *reason == '\0';
  });
}

void pmfuse_refresh_credentials() { refresh_credentials(); }
