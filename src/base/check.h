// Assertions that stay on in release builds. They state what the code guarantees, and never what
// a pool or a caller supplies: stopping is safe, since the durable view is always consistent.
#pragma once

#include <cstdio>
#include <cstdlib>

namespace pmfuse {

[[noreturn]] inline void check_failed(const char* condition, const char* file, int line) {
  std::fprintf(stderr, "pmfuse: bug: %s does not hold at %s:%d\n", condition, file, line);
  std::abort();
}

}  // namespace pmfuse

#define PMFUSE_CHECK(condition)                \
  (__builtin_expect(!!(condition), 1) ? void() \
                                      : ::pmfuse::check_failed(#condition, __FILE__, __LINE__))
