#include "client/api/boundary.h"

#include <array>
#include <cstdio>
#include <cstring>
#include <system_error>

#include "pmfuse/pmfuse.h"

namespace pmfuse::client {
namespace {

// A fixed size, so that reporting a lack of memory needs none.
thread_local std::array<char, 1024> error_text;
// A refusal is routine and must be cheap, so it is put into words only if somebody asks.
thread_local int unworded_error = 0;

void report_in_words(int error, const char* text) {
  std::snprintf(error_text.data(), error_text.size(), "%s", text);
  unworded_error = 0;
  errno = error;
}

const char* words_for(int error) {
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

void report(int error) { errno = unworded_error = error; }

void report(const Problem& problem) { report_in_words(problem.error, problem.message.c_str()); }

void report_exception() {
  try {
    throw;
  } catch (const std::bad_alloc&) {
    report(ENOMEM);
  } catch (const std::system_error& error) {
    report_in_words(error.code().value(), error.what());
  } catch (const std::exception& error) {
    report_in_words(EIO, error.what());
  }
}

}  // namespace pmfuse::client

const char* pmfuse_version() { return PMFUSE_VERSION; }

const char* pmfuse_last_error() {
  using namespace pmfuse::client;
  return unworded_error != 0 ? words_for(unworded_error) : error_text.data();
}
