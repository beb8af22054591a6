#include "preload/interpose.h"

#include <dlfcn.h>

#include <cerrno>

namespace pmfuse::preload {

// The linker gathers every Hidden between these.
extern Hidden first_hidden[] __asm__("__start_pmfuse_hidden");
extern Hidden end_of_hidden[] __asm__("__stop_pmfuse_hidden");

void* Hidden::look_up() {
  const int saved_errno = errno;
  void* const address = ::dlsym(RTLD_NEXT, name);
  found.store(address, std::memory_order_relaxed);
  errno = saved_errno;
  return address;
}

[[gnu::constructor]] static void look_up_all_hidden() {
  for (Hidden* hidden = first_hidden; hidden < +end_of_hidden; ++hidden) hidden->address();
}

}  // namespace pmfuse::preload
