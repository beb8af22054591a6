// Each thread's last error, as pmfuse_last_error() gives it.

#include "direct/capi/boundary.h"

#include <array>
#include <cstdio>
#include <cstring>
#include <system_error>

#include "control/client.h"
#include "pmfuse/pmfuse.h"

namespace pmfuse::client {
namespace {

// A fixed size, so that reporting a lack of memory needs none.
thread_local std::array<char, 1024> error_text;
// Errors such as ENOENT are routine and must be cheap, so only the number is kept here.
// pmfuse_last_error() turns it into text.
thread_local int pending_errno = 0;

// The API has one errno for a daemon that has gone, whether or not the call was waiting for it.
int public_errno(int error) { return means_dead_daemon(error) ? ENOTCONN : error; }

void report_message(int error, const char* text) {
  std::snprintf(error_text.data(), error_text.size(), "%s", text);
  pending_errno = 0;
  errno = public_errno(error);
}

const char* message_for(int error) {
  switch (error) {
    case ENOTCONN:
      return "the daemon has gone, or this process is a fork's child; release the file system and "
             "open it again";
    case EXDEV:
      return "the path ends outside the coffer, or the two paths are in different coffers";
    default:
      return std::strerror(error);
  }
}

}  // namespace

void report(int error) { errno = pending_errno = public_errno(error); }

void report(const Problem& problem) { report_message(problem.error, problem.message.c_str()); }

void report_exception() {
  try {
    throw;
  } catch (const std::bad_alloc&) {
    report(ENOMEM);
  } catch (const std::system_error& error) {
    report_message(error.code().value(), error.what());
  } catch (const std::exception& error) {
    report_message(EIO, error.what());
  }
}

}  // namespace pmfuse::client

const char* pmfuse_version() { return PMFUSE_VERSION; }

const char* pmfuse_last_error() {
  using namespace pmfuse::client;
  return pending_errno != 0 ? message_for(pending_errno) : error_text.data();
}
