// What a test cannot go on without.
#pragma once

#include <cerrno>
#include <cstdlib>
#include <string>
#include <system_error>

#include <gtest/gtest.h>

namespace pmfuse {

// For a system call that sets a test up. Throwing fails the test.
inline void require(bool succeeded, const std::string& what) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), what);
}

inline bool is_in_ci() {
  const char* value = std::getenv("CI");
  return value != nullptr && std::string_view(value) == "true";
}

}  // namespace pmfuse

// In a test or a SetUp() that has no use for a machine where `condition` is false.
#define PMFUSE_TEST_NEEDS(condition, reason)        \
  do {                                              \
    if (!(condition)) {                             \
      if (::pmfuse::is_in_ci()) FAIL() << (reason); \
      GTEST_SKIP() << (reason);                     \
    }                                               \
  } while (false)
