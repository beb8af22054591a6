#pragma once

#include <sys/utsname.h>

#include <cstring>

#include "support/needs.h"

namespace pmfuse {

inline bool is_linux_at_least(const char* version) {
  utsname system{};
  require(uname(&system) == 0, "uname");
  return strverscmp(system.release, version) >= 0;
}

}  // namespace pmfuse
