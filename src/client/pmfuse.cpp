// The C interface: the one place where an Outcome becomes errno, and where exceptions stop.

#include "pmfuse/pmfuse.h"

#include <array>
#include <cstdio>
#include <cstring>
#include <new>

#include "control/client.h"

namespace pmfuse {
namespace {

// A fixed size, so that reporting a lack of memory needs none.
thread_local std::array<char, 1024> last_error;

template <class T>
T fail(T failure, int error, const char* message) {
  std::snprintf(last_error.data(), last_error.size(), "%s", message);
  errno = error;
  return failure;
}

// Returns what `call` yields for the path, or else `failure`.
template <class T, class Call>
T call_with_path(const char* path, T failure, const Call& call) noexcept {
  if (path == nullptr) return fail(failure, EINVAL, "the path is NULL");
  try {
    const Outcome<T> outcome = call(path);
    return outcome ? *outcome
                   : fail(failure, outcome.error().error, outcome.error().message.c_str());
  } catch (const std::bad_alloc&) {
    return fail(failure, ENOMEM, "out of memory");
  }
}

Outcome<int> sync_status(const std::string& path) {
  PMFUSE_TRY(sync_mount(path));
  return 0;
}

Outcome<char*> stats_json(const std::string& path) {
  const std::string answer = PMFUSE_TRY(ask_daemon(path, {kStatsCommand}));
  char* copy = ::strdup(answer.c_str());
  if (copy == nullptr) throw std::bad_alloc();
  return copy;
}

}  // namespace
}  // namespace pmfuse

const char* pmfuse_version() { return PMFUSE_VERSION; }

const char* pmfuse_last_error() { return pmfuse::last_error.data(); }

int pmfuse_mount_sync(const char* path) {
  return pmfuse::call_with_path(path, -1, pmfuse::sync_status);
}

char* pmfuse_mount_stats_json(const char* path) {
  return pmfuse::call_with_path<char*>(path, nullptr, pmfuse::stats_json);
}
